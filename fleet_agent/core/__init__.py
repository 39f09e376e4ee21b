"""The types that every other part speaks in. No torch, and no I/O."""
