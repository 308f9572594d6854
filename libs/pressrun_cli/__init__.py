"""The `pressrun` command."""
