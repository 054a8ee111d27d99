"""From a source to a dataset of batches. `dataset.py` has the steps in order."""
