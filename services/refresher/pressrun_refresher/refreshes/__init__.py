"""Refreshes of stored views: when they run, and what they publish."""
