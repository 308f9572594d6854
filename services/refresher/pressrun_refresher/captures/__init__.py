"""Captures: the snapshots of data that runs are rendered from."""
