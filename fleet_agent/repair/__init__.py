"""Code: the workspace, where the fault may be, what the model is shown, and turning its text into an edit."""
