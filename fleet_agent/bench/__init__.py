"""Comparing strategies on a data set, with the product's own loop and sandbox."""
