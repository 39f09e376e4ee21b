"""Reading the repository: its files, syntax and history."""
