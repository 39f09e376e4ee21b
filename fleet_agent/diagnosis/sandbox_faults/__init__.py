"""Test failures that are caused by the sandbox, not by the code."""
