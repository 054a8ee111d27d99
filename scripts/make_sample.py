"""Rebuilds models/fashion_mnist from the full set: python scripts/make_sample.py IDX_DIR"""

import pathlib
import sys

import input_gen as ig
from input_gen.cli.importers import read_idx_folder

SIZES = {"train": 5000, "test": 1000}
CLASS_NAMES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"

if __name__ == "__main__":
    for split in read_idx_folder(sys.argv[1]):
        ig.write_records(
            {key: column[: SIZES[split.name]] for key, column in split.examples.items()},
            pathlib.Path(__file__).parents[1] / "models" / "fashion_mnist" / split.name,
            examples_per_file=1000,
            compression="GZIP",
            class_names={"label": CLASS_NAMES.split(",")},
            overwrite=True,
        )
