"""Saving, showing and steering schedules."""
