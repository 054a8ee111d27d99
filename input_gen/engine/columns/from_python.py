"""Turns one feature's Python values, an item for each example, into a NumPy column."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image

from input_gen.engine.buffers import shareable
from input_gen.engine.columns import ops
from input_gen.engine.columns.varying import Varying
from input_gen.engine.workers.work import PLAIN_IMAGE_MODES
from input_gen.errors import Mismatch
from input_gen.specs import dtypes
from input_gen.specs.casting import cast, numpy_dtype
from input_gen.specs.feature_spec import (
    FeatureSpec,
    default_value,
    example_shape,
    holds_ids,
    is_optional,
    takes_default,
)
from input_gen.specs.values import check_limits, check_shape, conform, missing_value

_LARGE_BYTES = 2**14  # Such arrays are stacked where TensorFlow can take them without a copy.


def column_of_values(values: Sequence[Any], spec: FeatureSpec) -> Any:
    """Raises `Mismatch` if any does not fit. `None` is an absent one."""
    if None in example_shape(spec):
        return ops.constant(varying_column(values, spec))
    return ops.constant(dense_column(values, spec))


def dense_column(values: Sequence[Any], spec: FeatureSpec) -> np.ndarray:
    """Values of one shape, or `Mismatch`. `None` is an absent one."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return conform(values, spec, batch_axes=1)
    # Values that are all alike are checked together. Mixed ones would be promoted to one dtype.
    kinds = set(map(type, values))
    if kinds <= {str, bytes} and spec.dtype == dtypes.string and not spec.shape:
        return cast(np.fromiter(values, object), spec.dtype, str(spec.name))
    if kinds == {np.ndarray}:
        is_alike = len({(each.dtype, each.shape) for each in values}) == 1
        if is_alike and values[0].nbytes >= _LARGE_BYTES and not values[0].dtype.hasobject:
            room = shareable((len(values), *values[0].shape), values[0].dtype)
            return conform(np.stack(values, out=room), spec, batch_axes=1)
    else:
        is_alike = len(kinds) == 1 and issubclass(kinds.pop(), np.number | np.bool_ | float | int)
    if is_alike and (array := np.array(values)).dtype.kind == np.asarray(values[0]).dtype.kind:
        return conform(array, spec, batch_axes=1)
    stacked = np.empty((len(values), *filter(None, spec.shape)), numpy_dtype(spec.dtype))
    for row, value in enumerate(values):
        stacked[row, ...] = _conformed(value, spec)
    return stacked


def varying_column(values: Sequence[Any], spec: FeatureSpec) -> Varying:
    """The same for values whose shapes vary."""
    if not spec.is_sequence:
        return _items(values, spec)
    examples = [as_steps(value, spec) for value in values]
    counts = np.fromiter(map(len, examples), np.int64)
    check_limits((counts.max(initial=0),), spec.max_shape or (), spec)
    steps = list(itertools.chain.from_iterable(examples))
    if None in spec.shape:
        return _items(steps, spec)._replace(groups=(counts,))
    shapes = np.empty((len(counts), 1 + len(spec.shape)), np.int64)
    shapes[:, 0] = counts
    shapes[:, 1:] = np.array(spec.shape)
    return Varying(dense_column(steps, spec).ravel(), shapes)


def with_nulls_marked(values: Sequence[Any], spec: FeatureSpec) -> tuple[Any, np.ndarray]:
    """The values, and which are absent. So is a single NaN, which is pandas's null."""
    if not isinstance(values, np.ndarray) or values.dtype == object:
        is_nan = (isinstance(x, float | np.floating) and np.isnan(x) for x in values)
        own = [None if gap else x for x, gap in zip(values, is_nan, strict=True)]
        return own, np.array([x is None for x in own], bool)
    if values.ndim > 1 or values.dtype.kind != "f" or not (is_null := np.isnan(values)).any():
        return values, np.zeros(len(values), bool)
    if spec.dtype == dtypes.string or spec.shape:
        return np.where(is_null, None, values), is_null
    return np.where(is_null, default_value(spec), values), is_null


def value_bytes(example: Mapping[Any, Any]) -> int:
    """About how much memory an example's values take."""

    def size(value: Any) -> int:
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return sum(map(size, value.flat))
        if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
            return sum(map(size, value))
        if isinstance(value, str | bytes):
            return len(value)
        return int(getattr(value, "nbytes", 8))

    return 8 + sum(map(size, example.values()))


def _conformed(value: Any, spec: FeatureSpec) -> np.ndarray:
    if value is not None:
        return conform(value, spec)
    if not takes_default(spec):
        raise missing_value(spec)
    return default_value(spec)


def as_steps(value: Any, spec: FeatureSpec) -> Sequence[Any]:
    if value is None and not is_optional(spec):
        raise missing_value(spec)
    if isinstance(value, str | bytes) or not (value is None or np.iterable(value)):
        raise Mismatch("shape", str(spec.name), "is one value, but its spec says is_sequence.")
    if value is None:
        return []
    return list(value)


def _items(values: Sequence[Any], spec: FeatureSpec) -> Varying:
    if spec.shape == (None,) and (joined := _joined_lists(values, spec)):
        return joined
    arrays = [_conformed(value, spec) for value in values]
    shapes = np.array([each.shape for each in arrays], np.int64).reshape(-1, len(spec.shape))
    flat = [np.zeros(0, numpy_dtype(spec.dtype)), *(each.ravel() for each in arrays)]
    return Varying(np.concatenate(flat), shapes)


def _joined_lists(values: Sequence[Any], spec: FeatureSpec) -> Varying | None:
    """The quick way for plain lists, which checks them together. It leaves faults to the other."""
    found = _joined(values)
    if not found:
        return None
    try:
        flat = cast(found[0], spec.dtype, str(spec.name))
    except Mismatch:
        return None
    if flat.ndim != 1:
        return None
    check_shape((int(found[1].max()),), spec)
    return Varying(flat, found[1][:, None])


def _joined(values: Sequence[Any]) -> tuple[Any, np.ndarray] | None:
    kinds = set(map(type, values))
    joined: Any = None
    if kinds == {np.ndarray} and len({(each.dtype, each.ndim) for each in values}) == 1:
        joined = np.concatenate(list(values)) if values[0].ndim else None
    elif kinds == {list}:
        joined = list(itertools.chain.from_iterable(values))
    if joined is None:
        return None
    return (joined, np.fromiter(map(len, values), np.int64))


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
