"""What `init` and `reports new` write."""
