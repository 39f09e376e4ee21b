"""From the text of a reply to changed files."""
