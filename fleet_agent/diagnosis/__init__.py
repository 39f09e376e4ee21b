"""Find why tests fail, and which code to search for the fix."""
