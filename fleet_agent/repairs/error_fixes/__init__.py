"""Fixes that the error spells out: a near miss, a missing import or await, a name or a keyword that has moved."""
