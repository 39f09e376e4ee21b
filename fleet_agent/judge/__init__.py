"""Deciding whether a patch that passes can be trusted."""
