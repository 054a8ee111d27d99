"""The kinds of `Source` that backends are made of: files, joins, tables, Python and mixtures."""
