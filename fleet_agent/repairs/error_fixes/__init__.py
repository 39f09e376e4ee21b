"""Fixes that follow from the error message: a typo, a missing import or await, a moved name or a renamed keyword."""
