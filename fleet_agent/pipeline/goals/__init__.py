"""What counts as done."""
