"""Kernels: loops in plain Python, which Numba compiles to run without the GIL."""
