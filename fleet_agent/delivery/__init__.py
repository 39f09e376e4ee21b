"""Handing a patch over."""
