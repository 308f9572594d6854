"""What workers do: a module for each kind of task."""
