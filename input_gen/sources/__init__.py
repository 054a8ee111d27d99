"""What backends read from: records, tables, arrays, Python code, joins and mixtures."""
