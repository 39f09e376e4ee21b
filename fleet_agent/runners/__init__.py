"""Test runners, linters and compilers: how to start each one, and how to parse its output."""
