"""Repairs that need no capable model: fixes derived from the error, templates, and a small model's edits."""
