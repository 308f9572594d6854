"""Saved outputs: keeping them, serving them, and removing them."""
