"""Tasks, task files and settings."""
