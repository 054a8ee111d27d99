"""The items of other libraries' data sets, as the examples that a generator would yield."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image

from input_gen.base.errors import Mismatch, SpecError
from input_gen.specs.feature_spec import FeatureSpec, holds_ids

_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")


class Items:
    """Takes items by number, on one thread at a time, as a data set may keep a file open."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._lock, self.name = dataset, threading.Lock(), type(dataset).__name__
        self._is_reader = hasattr(dataset, "num_records") and hasattr(dataset, "read")
        is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, Mapping):
            raise TypeError(
                f"dataset has the keys {list(dataset)!r:.80}, not numbers. If those are splits, "
                "give one of them. For a dict of columns, use ArrayInputGenerator."
            )
        if not (is_indexed or self._is_reader) or isinstance(dataset, str | bytes | type):
            raise TypeError(
                f"dataset needs __len__ and __getitem__, but it is {dataset!r:.60}. If it can "
                "only be iterated over, use GeneratorInputGenerator."
            )

    def __len__(self) -> int:
        return int(self._dataset.num_records() if self._is_reader else len(self._dataset))

    def take(self, rows: np.ndarray) -> list[Any]:
        dataset, numbers = self._dataset, rows.tolist()
        many = dataset.read if self._is_reader else getattr(dataset, "__getitems__", None)
        try:
            with self._lock:
                return list(many(numbers)) if many else [_own(dataset[n]) for n in numbers]
        except Exception as error:  # Whatever it is, it is this item's, and may be skipped.
            raise Mismatch("unreadable", "", f"{self.name} raises {error!r:.300}.") from error


def as_example(item: Any) -> Any:
    if hasattr(item, "_asdict"):
        return item._asdict()
    if not isinstance(item, tuple) or len(item) == 2:
        return item
    if len(item) != 1:
        raise SpecError(
            f"An item is a tuple of {len(item)}, so nothing tells its features from its labels. "
            "Have the data set give (features, labels), in which each may be a dict."
        )
    return item[0]


def as_pixels_for(value: Any, spec: FeatureSpec) -> Any:
    """A Pillow image's colours, or a palette's indices where the spec has no room for colours."""
    if not isinstance(value, PIL.Image.Image):
        return value
    takes_indices = value.mode == "P" and (len(spec.shape) < 3 or holds_ids(spec))
    try:
        if value.mode not in _PLAIN_MODES and not takes_indices:
            wants_alpha = spec.shape[-1:] == (4,) or (spec.convert and "transparency" in value.info)
            has_alpha = value.mode.endswith("A") or (wants_alpha and value.mode == "P")
            is_bits = value.mode == "1"
            if is_bits and (len(spec.shape) < 3 or holds_ids(spec)):
                return np.asarray(value)
            value = value.convert("RGBA" if has_alpha else "L" if is_bits else "RGB")
        return np.asarray(value)
    except OSError as error:  # Pillow decodes only now.
        raise Mismatch("image", str(spec.name), f"does not decode: {error}.") from None


def _own(item: Any) -> Any:
    """Its arrays, copied, as the data set may refill one buffer."""
    if isinstance(item, np.ndarray):
        return item.copy()
    if type(item) is tuple:
        return tuple(map(_own, item))
    return {key: _own(x) for key, x in item.items()} if isinstance(item, Mapping) else item
