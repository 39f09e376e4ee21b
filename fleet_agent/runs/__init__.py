"""Stored runs, and the summaries, reports and training data made from them."""
