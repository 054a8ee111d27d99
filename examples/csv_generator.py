"""A generator of your own: CSV files of numbers. It inherits all six promises."""

import csv
import glob
from collections.abc import Iterator
from typing import Any

import input_gen as ig


@ig.register("csv")
class CsvInputGenerator(ig.InputGenerator):
    """Reads CSV files that have a header, and a number in every cell."""

    def __init__(self, pattern: str, **options: Any) -> None:
        super().__init__(**options)
        self.pattern = pattern

    def list_parts(self) -> list[str]:
        return sorted(glob.glob(self.pattern))

    def read_examples(self, part: str) -> Iterator[dict[str, float]]:
        with open(part, newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                yield {column: float(cell) for column, cell in row.items()}
