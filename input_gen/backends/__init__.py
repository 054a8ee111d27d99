"""The built-in generators, a file for each."""
