"""Data sets that give an example by its number."""
