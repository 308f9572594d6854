"""Recipients: who can be notified, and where."""
