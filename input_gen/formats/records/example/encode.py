"""Turns Python values into serialized `Example`s and `SequenceExample`s."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from input_gen.engine.images.codec import check_image, encode_image
from input_gen.engine.images.headers import is_encoded
from input_gen.errors import Mismatch, SpecError, missing
from input_gen.formats.records.example.messages import sequence_example
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    is_image,
    is_optional,
    stored_shape,
)
from input_gen.specs.schema import Specs
from input_gen.specs.values import check_limits, check_shape, conform

LIST_DTYPES = {
    "bytes_list": dtypes.string,
    "int64_list": dtypes.int64,
    "float_list": dtypes.float32,
}


def list_kind(spec: FeatureSpec) -> str:
    """The kind of value list that holds a feature."""
    if spec.data_format or spec.dtype == dtypes.string:
        return "bytes_list"
    if spec.dtype.is_floating:
        return "float_list"
    return "int64_list"


def storable(spec: FeatureSpec) -> FeatureSpec:
    """The spec with whatever it needs to be stored without loss: raw bytes, or a shape key."""
    needs_shape = stored_shape(spec).count(None) > 1 and not is_image(spec)
    outgrows_lists = spec.dtype in (dtypes.float64, dtypes.uint64) or spec.dtype.is_complex
    return spec.replace(
        shape_key=spec.shape_key or (f"{spec.name}_shape" if needs_shape else None),
        data_format=spec.data_format or ("raw" if outgrows_lists else None),
    )


def encode_example(values: Mapping[str, Any], specs: Specs) -> bytes:
    """Serializes values by column key under `storable` specs. `None` is an absent value."""
    for key in (key for key, spec in specs.items() if spec.data_format == WHOLE_RECORD):
        if len(specs) > 1:
            raise SpecError(
                "A spec with data_format='record' is the whole record, so write it alone."
            )
        return bytes(conform(values.get(key), specs[key]).item())
    # With no feature lists, a SequenceExample has the very bytes of an Example.
    example = sequence_example()()
    for key, spec in specs.items():
        value = values.get(key)
        if value is None:
            if not is_optional(spec):
                raise missing(
                    str(spec.name), [str(specs[k].name) for k in values if values[k] is not None]
                )
        elif spec.is_sequence:
            _add_steps(example.feature_lists.feature_list, value, spec)
        else:
            shape = _fill(example.context.feature[spec.name], value, spec)
            if spec.shape_key:
                _fill_shape(example.context.feature[spec.shape_key], shape, spec)
    return bytes(example.SerializeToString(deterministic=True))


def stored_values(value: Any, spec: FeatureSpec) -> tuple[list[Any], tuple[int, ...]]:
    """The list that stores one example's or step's value, and the value's shape."""
    if is_image(spec) and len(spec.shape) == 4 and isinstance(value, list | tuple):
        single = spec.replace(shape=spec.shape[1:], max_shape=None, truncate=False, default=None)
        check_shape((len(value), *(size or 1 for size in spec.shape[1:])), spec)
        return [stored_values(image, single)[0][0] for image in value], ()
    array = conform(value, spec)
    if is_image(spec):
        frames = array if array.ndim == 4 else [array]
        return [encode_image(each, str(spec.data_format), str(spec.name)) for each in frames], ()
    if spec.data_format == "raw":
        return [array.tobytes()], array.shape
    flat = array.ravel()
    if spec.dtype != dtypes.string:
        flat = flat.astype(np.float32 if spec.dtype.is_floating else np.int64)
    return flat.tolist(), array.shape


def _fill(feature: Any, value: Any, spec: FeatureSpec) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    if is_image(spec) and is_encoded(value):
        values = [value] if isinstance(value, bytes) else list(value)
        if len(spec.shape) == 4:
            check_shape((len(values), *(size or 1 for size in spec.shape[1:])), spec)
        for image in values:
            check_image(image, spec)
    else:
        values, shape = stored_values(value, spec)
    getattr(feature, list_kind(spec)).value.extend(values)
    return shape


def _fill_shape(feature: Any, shape: tuple[int, ...], spec: FeatureSpec) -> None:
    if feature.HasField("int64_list") and tuple(feature.int64_list.value) != shape:
        problem = f"has shape {shape}, but {spec.shape_key!r} holds {feature.int64_list.value}."
        raise Mismatch("shape", str(spec.name), problem)
    feature.int64_list.value[:] = shape


def _add_steps(lists: Any, steps: Any, spec: FeatureSpec) -> None:
    if isinstance(steps, str | bytes) or not np.iterable(steps):
        raise Mismatch("shape", str(spec.name), "is one value, but its spec says is_sequence.")
    steps = list(steps)
    check_limits((len(steps),), spec.max_shape or (), spec)
    features = lists[spec.name].feature
    shapes = [_fill(features.add(), step, spec) for step in steps]
    if spec.shape_key:
        sizes = lists[spec.shape_key].feature
        for index, shape in enumerate(shapes):
            _fill_shape(sizes[index] if index < len(sizes) else sizes.add(), shape, spec)
