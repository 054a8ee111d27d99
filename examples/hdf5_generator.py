"""A generator for HDF5 files that have a dataset for each column, and a row for each example."""

import glob
from typing import Any

import h5py

import input_gen as ig


@ig.register("hdf5")
class HDF5InputGenerator(ig.InputGenerator):
    def __init__(self, pattern: str, **options: Any) -> None:
        super().__init__(**options)
        self.files = {path: dict(h5py.File(path)) for path in sorted(glob.glob(pattern))}

    def list_parts(self) -> list[str]:
        return list(self.files)

    def count_examples(self, part: str) -> int:
        return max(map(len, self.files[part].values()))

    def read_columns(self, part: str, start: int, stop: int) -> dict[str, Any]:
        return {name: column[start:stop] for name, column in self.files[part].items()}


if __name__ == "__main__":
    with h5py.File("points.h5", "w") as file:
        file["position"] = [[n, -n] for n in range(100)]
        file["label"] = [n % 2 for n in range(100)]
    generator = HDF5InputGenerator("*.h5", label_keys="label", batch_size=4)
    print(next(generator.batches("train")))
