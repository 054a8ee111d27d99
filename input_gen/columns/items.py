"""The items of other libraries' data sets, as the examples that a generator would yield."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image

from input_gen.base.errors import Mismatch, SpecError
from input_gen.specs.feature_spec import FeatureSpec, holds_ids
from input_gen.workers.work import PLAIN_IMAGE_MODES, is_reader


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


def as_pixels_for(value: Any, spec: FeatureSpec) -> Any:
    """A Pillow image's colours, or a palette's indices where the spec has no room for colours."""
    if not isinstance(value, PIL.Image.Image):
        return value
    takes_indices = value.mode == "P" and (len(spec.shape) < 3 or holds_ids(spec))
    try:
        if value.mode not in PLAIN_IMAGE_MODES and not takes_indices:
            wants_alpha = spec.shape[-1:] == (4,) or (spec.convert and "transparency" in value.info)
            has_alpha = value.mode.endswith("A") or (wants_alpha and value.mode == "P")
            is_bits = value.mode == "1"
            if is_bits and (len(spec.shape) < 3 or holds_ids(spec)):
                return np.asarray(value)
            value = value.convert("RGBA" if has_alpha else "L" if is_bits else "RGB")
        return np.asarray(value)
    except OSError as error:  # Pillow decodes only now.
        raise Mismatch("image", str(spec.name), f"does not decode: {error}.") from None
