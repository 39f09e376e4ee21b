"""Candidates that a small model writes, using FLEET or a baseline decoding strategy."""
