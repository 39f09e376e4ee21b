"""Candidates that a model writes, under FLEET or one of its baselines."""
