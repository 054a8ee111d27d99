"""Loads Fashion-MNIST as NumPy arrays, for the other examples."""

import gzip
import os
import pathlib

import numpy as np

import input_gen as ig
import input_gen_models


def load(split: str) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and labels: all from the folder $FASHION_MNIST, or else the installed sample."""
    if folder := os.environ.get("FASHION_MNIST"):
        images, labels = (
            gzip.decompress(pathlib.Path(folder, name).read_bytes())
            for kind in ("images-idx3", "labels-idx1")
            for name in [f"{'t10k' if split == 'test' else split}-{kind}-ubyte.gz"]
        )
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1)
        return pixels, np.frombuffer(labels, np.uint8, offset=8)
    files = ig.FilePatternInputGenerator(f"{input_gen_models.fashion_mnist_sample()}/{split}-*")
    everything = next(files.create_dataset("eval", {"batch_size": 10_000}).as_numpy_iterator())
    return everything["image"], everything["label"].astype(np.uint8)
