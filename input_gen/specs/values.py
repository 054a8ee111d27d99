"""Python and NumPy values against specs: checking them, and making specs from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.specs.casting import cast
from input_gen.specs.errors import Mismatch, SpecError
from input_gen.specs.feature_spec import FeatureSpec, is_image, shape_fits, stored_shape
from input_gen.specs.schema import LABELS, Schema, flatten_pair, stored_name


def as_pair(example: Any) -> tuple[Any, Any]:
    """A tuple of two is `(features, labels)`; anything else is features alone."""
    return example if isinstance(example, tuple) and len(example) == 2 else (example, None)


def conform(value: Any, spec: FeatureSpec, *, batch_axes: int = 0) -> np.ndarray:
    """One example's value (one step's, for a sequence) as its spec's array, or `Mismatch`."""
    name = str(spec.name)
    array = cast(value, spec.dtype, name)
    if is_image(spec) and spec.dtype.is_floating:
        given = np.asarray(value).dtype
        if given in (np.uint8, np.uint16):  # As the same pixels would decode from a file.
            array = (np.asarray(value) / np.iinfo(given).max).astype(array.dtype)
    wanted = stored_shape(spec)
    if array.shape == (0,) and wanted[:1] == (None,):
        array = array.reshape([size or 0 for size in wanted])
    check_shape(array.shape[batch_axes:], spec)
    return array


def check_shape(found: Sequence[int], spec: FeatureSpec) -> None:
    """Checks the shape of one example, or of one step of a sequence."""
    found, wanted = tuple(found), stored_shape(spec)
    if not shape_fits(found, wanted):
        problem = f"has shape {found}, but its spec has shape {spec.shape}."
        raise Mismatch("shape", str(spec.name), problem + _shape_remedy(found, spec))
    if spec.max_shape and not spec.fit:
        check_limits(found, spec.max_shape[spec.is_sequence :], spec)


def check_limits(found: Sequence[int], limits: Sequence[int | None], spec: FeatureSpec) -> None:
    beyond = (limit and size > limit for size, limit in zip(found, limits, strict=False))
    if not spec.truncate and any(beyond):
        raise Mismatch(
            "shape",
            str(spec.name),
            f"has shape {tuple(found)}, beyond its max_shape {spec.max_shape}. "
            "Raise max_shape, or set truncate=True.",
        )


def one_hot_hint(spec: FeatureSpec) -> str:
    if spec.shape or not spec.dtype.is_integer:
        return ""
    return " If these are one-hot labels, give class ids (their argmax) instead."


def infer_spec(value: Any, name: str, *, batch_axes: int = 0) -> FeatureSpec:
    """The spec of a value. Arrays keep their dtype; Python's floats become float32."""
    try:
        array = np.asarray(value)
        if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
            array = np.array(array.tolist())
        if array.dtype.kind in "SU" or (array.size and isinstance(array.flat[0], str | bytes)):
            dtype = tf.string
        elif array.dtype == np.float64 and not _has_dtype(value):
            dtype = tf.float32
        else:
            dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        return FeatureSpec(tuple(size or None for size in array.shape[batch_axes:]), dtype)
    except ValueError:
        raise SpecError(
            f"No spec can be made for {name!r} from {value!r:.80}. Give numbers or strings of one "
            "shape, or set feature_spec and label_spec."
        ) from None


def infer_schema(example: Any, *, batch_axes: int = 0) -> Schema:
    leaves = flatten_pair(*as_pair(example)).items()
    return Schema.from_leaves(
        {path: infer_spec(x, stored_name(path), batch_axes=batch_axes) for path, x in leaves}
    )


def with_wide_class_ids(schema: Schema) -> Schema:
    """Makes single integer labels int64, as TensorFlow's losses refuse the narrow types."""

    def widen(key: str, spec: FeatureSpec) -> FeatureSpec:
        is_narrow = spec.dtype.is_integer and spec.dtype not in (tf.int32, tf.int64, tf.uint64)
        is_class_id = schema.paths[key][0] == LABELS and spec.shape in ((), (1,))
        return spec.replace(dtype=tf.int64) if is_narrow and is_class_id else spec

    return schema.map(widen)


def _has_dtype(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "dtype")


def _shape_remedy(found: tuple[int, ...], spec: FeatureSpec) -> str:
    if len(found) == len(spec.shape):
        if is_image(spec) and found[-1] == spec.shape[-1] and not spec.fit:
            return " Set fit=Resize(), or write None for the sizes that vary."
        return " Write None in the spec for an axis that varies."
    if len(found) == 1 and found[0] > 1 and (hint := one_hot_hint(spec)):
        return hint
    if shape_fits(found[1:], spec.shape):
        return " If a generator yields whole batches, set batched=True."
    return ""
