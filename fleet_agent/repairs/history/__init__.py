"""Finishing the user's recent change, or undoing a mistake in it."""
