"""TensorFlow's plumbing: calls into Python, buffers, sessions and seeds."""
