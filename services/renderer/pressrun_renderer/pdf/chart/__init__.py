"""Vector charts."""
