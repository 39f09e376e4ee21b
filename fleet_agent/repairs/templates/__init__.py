"""Generic edits that need no model, each with a cost that says how seldom such an edit is the fix."""
