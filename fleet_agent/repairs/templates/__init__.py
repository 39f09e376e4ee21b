"""Templates: generic edits that need no model. Each has a cost that is higher if it is seldom the fix."""
