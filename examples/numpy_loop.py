"""A plain NumPy loop, as for JAX or PyTorch: python numpy_loop.py STATE.npz STEPS

The step is all that must be saved for the input to resume exactly.
"""

import os
import sys

import numpy as np

import input_gen as ig
import input_gen_models

path, steps = sys.argv[1], int(sys.argv[2])
files = f"{input_gen_models.fashion_mnist_sample()}/train-*"
generator = ig.FilePatternInputGenerator(files, label_keys="label", batch_size=100)

start, weights = 0, np.zeros((784, 10))
if os.path.exists(path):
    start, weights = int(np.load(path)["step"]), np.load(path)["weights"]
dataset = generator.create_dataset("train", start_step=start).take(max(steps - start, 0))
for features, labels in dataset.as_numpy_iterator():
    pixels = features["image"].reshape(-1, 784) / 255
    weights = weights - 0.005 * pixels.T @ (pixels @ weights - np.eye(10)[labels]) / len(labels)
np.savez(path, step=max(steps, start), weights=weights)
print("checksum", abs(weights).sum())
