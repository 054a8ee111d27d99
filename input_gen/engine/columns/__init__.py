"""Decoded values in NumPy, and what is done to them."""
