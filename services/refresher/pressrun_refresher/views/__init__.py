"""Views: their definitions, and reading them."""
