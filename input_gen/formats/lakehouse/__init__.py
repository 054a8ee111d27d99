"""Delta Lake and Iceberg. Their libraries read the logs, and input-gen reads the data files."""
