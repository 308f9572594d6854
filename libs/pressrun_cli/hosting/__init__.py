"""Running services and workers as processes."""
