"""Delivering a patch."""
