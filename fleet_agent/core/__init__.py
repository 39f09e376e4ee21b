"""The types that all other packages share. No torch, and no I/O."""
