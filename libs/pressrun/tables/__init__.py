"""Rows at rest: column kinds, Parquet files, manifests, and values as text."""
