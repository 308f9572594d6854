"""Accounts, principals, roles and tokens."""
