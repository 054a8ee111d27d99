"""Several record sets, joined row by row."""
