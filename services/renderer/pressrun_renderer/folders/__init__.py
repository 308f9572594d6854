"""Folders, which limit FILE outputs to some roles."""
