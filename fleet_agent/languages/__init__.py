"""Language support: outlines, imports, syntax checks and test file patterns."""
