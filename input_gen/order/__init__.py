"""Which examples a step takes, as plain NumPy. Nothing here imports TensorFlow or reads data."""
