"""The renderer service: runs and outputs. Parquet in; CSV, XLSX and PDF out."""
