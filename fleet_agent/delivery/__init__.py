"""Deliver a patch: as a diff, in the working tree, on a branch or as a pull request."""
