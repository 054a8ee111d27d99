"""TensorFlow's plumbing: calls into Python, buffers, threads, seeds, and where a graph runs."""
