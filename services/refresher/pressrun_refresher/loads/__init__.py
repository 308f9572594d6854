"""Loads: steps that keep a reporting database filled."""
