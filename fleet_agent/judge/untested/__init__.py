"""Judging code for which no test was written."""
