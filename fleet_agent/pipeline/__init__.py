"""The stages of a run, its budget and its result. Start with pipeline.py."""
