"""The refresher service: views and snapshots. Query in, Parquet out."""
