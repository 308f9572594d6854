"""Resource files: reading them, and applying them."""
