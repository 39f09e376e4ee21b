"""Whole edits by a model that is shown the code, may ask for more, and is told how each edit fared."""
