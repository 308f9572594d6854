"""Connections, their logins, and the rules for their URLs."""
