"""The items of other libraries' data sets, as the examples that a generator would yield."""

from collections.abc import Mapping
from typing import Any

from input_gen.engine.workers.work import is_reader
from input_gen.errors import SpecError


def require_indexed(dataset: Any) -> None:
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, Mapping):
        raise TypeError(
            f"dataset has the keys {list(dataset)!r:.80}, not numbers. If those are splits, "
            "give one of them. For a dict of columns, use ArrayInputGenerator."
        )
    if not (is_indexed or is_reader(dataset)) or isinstance(dataset, str | bytes | type):
        raise TypeError(
            f"dataset needs __len__ and __getitem__, but it is {dataset!r:.60}. If it can "
            "only be iterated over, use GeneratorInputGenerator."
        )


def size_of(dataset: Any) -> int:
    return int(dataset.num_records() if is_reader(dataset) else len(dataset))


def as_example(item: Any) -> Any:
    if not isinstance(item, tuple) or len(item) == 2:
        return item
    if len(item) != 1:
        raise SpecError(
            f"An item is a tuple of {len(item)}, so nothing tells its features from its labels. "
            "Have the data set give (features, labels), in which each may be a dict."
        )
    return item[0]
