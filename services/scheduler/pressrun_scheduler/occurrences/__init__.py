"""An occurrence, from its due time to its notifications."""
