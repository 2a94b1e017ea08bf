"""CSV, xlsx and Parquet readers and writers."""
