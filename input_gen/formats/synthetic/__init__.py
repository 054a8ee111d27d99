"""Data made from the specs alone."""
