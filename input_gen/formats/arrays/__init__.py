"""NumPy arrays and DataFrames."""
