"""What backends read from: records, arrays, Python code, joins, mixtures and the cache."""
