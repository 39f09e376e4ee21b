"""The stored run, and what is made from it."""
