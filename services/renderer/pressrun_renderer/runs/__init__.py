"""Runs and batches: from a request to a finished run."""
