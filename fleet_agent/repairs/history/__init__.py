"""Repairs based on the user's recent change: finish it, or revert a mistake in it."""
