"""Judging candidates: screening, scoring, verifying and choosing."""
