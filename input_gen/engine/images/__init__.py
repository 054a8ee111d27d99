"""Single images in NumPy: their headers, decoding, encoding and resizing."""
