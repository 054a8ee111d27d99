"""Runs users' Python code in worker processes. Nothing here imports TensorFlow."""
