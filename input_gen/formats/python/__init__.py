"""Users' own code: generator functions, `read_examples` and `read_columns`."""
