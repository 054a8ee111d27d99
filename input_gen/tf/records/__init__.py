"""The graph's own reader and parser of records."""
