"""Pressrun: exact, scheduled CSV, XLSX and PDF reports from SQL.

`pressrun.client` and `pressrun.api` are public. The other packages are internal.
"""
