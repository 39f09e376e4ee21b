"""Benchmarks that run the real pipeline: on data sets, on lists of bugs, and on a repository's own history."""
