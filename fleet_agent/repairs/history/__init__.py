"""Finishing the user's recent change, or undoing a slip in it."""
