"""The ways to reach a recipient, a module each."""
