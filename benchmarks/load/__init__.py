"""Load tests: the cluster profile, on loopback, through the public API."""
