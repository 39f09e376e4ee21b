"""What the model can do. Each file has a tool's declaration and its work, and `registry.py` lists them."""
