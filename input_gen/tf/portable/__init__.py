"""Input that runs without Python, for a TPU's hosts and the data service. `runs.py` is its door."""
