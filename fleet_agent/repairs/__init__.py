"""Patches that need no capable model: fixes that an error spells out, templates and the small-model editor."""
