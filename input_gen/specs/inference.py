"""Makes specs from Python and NumPy values."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.errors import Mismatch, SpecError, listing
from input_gen.specs import dtypes
from input_gen.specs.casting import as_array, no_dtype_for
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import FEATURES, LABELS, Schema, flatten_pair, stored_name
from input_gen.specs.structure import Path
from input_gen.specs.values import as_pair

EXAMPLES_LOOKED_AHEAD = 1000

_log = logging.getLogger("input_gen")


def infer_spec(value: Any, name: str, *, batch_axes: int = 0) -> FeatureSpec:
    """The spec of a value. Arrays keep their dtype; Python's floats become float32."""
    try:
        array = as_array(value)
        dtype: Any
        if array.dtype.kind in "SU" or (array.size and isinstance(array.flat[0], str | bytes)):
            dtype = dtypes.string
        elif array.dtype.kind in "OMm" and array.size:
            raise Mismatch("dtype", name, no_dtype_for(array))
        elif array.dtype == np.float64 and not _has_dtype(value):
            dtype = dtypes.float32
        else:
            dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        return FeatureSpec(tuple(size or None for size in array.shape[batch_axes:]), dtype)
    except Mismatch as fault:
        raise SpecError(f"No spec can be made: {fault}") from None
    except ValueError:
        raise SpecError(
            f"No spec can be made for {name!r} from {value!r:.80}. Give numbers or strings of one "
            "shape, or set feature_spec and label_spec."
        ) from None


def schema_of_examples(examples: Sequence[Any]) -> Schema:
    """The specs of the first, in which the axes that differ among them all vary."""
    schema = infer_schema(examples[0], examples)
    leaves = [flatten_pair(*as_pair(each)) for each in examples]

    def widened(key: str, spec: FeatureSpec) -> FeatureSpec:
        shapes = [np.shape(x[schema.paths[key]]) for x in leaves if schema.paths[key] in x]
        shapes = [each for each in shapes if len(each) == len(spec.shape)]
        sizes = zip(spec.shape, *shapes, strict=True)
        return spec.replace(shape=tuple(x[0] if len(set(x)) == 1 else None for x in sizes))

    return schema.map(widened)


def infer_schema(first: Any, later: Iterable[Any], *, batch_axes: int = 0) -> Schema:
    """The specs of the first example. `later` is read only for values that it leaves empty."""
    features, labels = as_pair(first)
    leaves = flatten_pair(features, labels)
    absent = {*_paths_of_none(features, (FEATURES,)), *_paths_of_none(labels, (LABELS,))}
    absent.discard((LABELS,))
    empty = {path for path, value in leaves.items() if _is_empty(value)}
    specs = {
        path: infer_spec(value, stored_name(path), batch_axes=batch_axes)
        for path, value in leaves.items()
    }
    for example in itertools.islice(later, EXAMPLES_LOOKED_AHEAD if absent or empty else 0):
        found = flatten_pair(*as_pair(example))
        for path in sorted(absent & found.keys()):
            raise SpecError(
                f"{stored_name(path)!r} is None in the first example, but not in all. Set "
                "feature_spec and label_spec, with a default that takes the place of None."
            )
        for path in [each for each in empty & found.keys() if not _is_empty(found[each])]:
            spec = infer_spec(found[path], stored_name(path), batch_axes=batch_axes)
            specs[path] = _with_axes_that_vary(spec, specs[path])
            empty.remove(path)
        if not (absent or empty):
            break
    for path in sorted(each for each in empty if not _has_dtype(leaves[each])):
        raise SpecError(
            f"{stored_name(path)!r} is an empty list in the first examples, so its dtype cannot "
            "be known. Set feature_spec and label_spec."
        )
    if absent:
        _log.warning(
            "The first examples have only None under %s, so that is left out. To read it, set "
            "feature_spec and label_spec, with a default.",
            listing(map(stored_name, absent)),
        )
    return Schema.from_leaves(specs)


def with_wide_class_ids(schema: Schema) -> Schema:
    """Makes single integer labels int64, as TensorFlow's losses refuse the narrow types."""

    def widen(key: str, spec: FeatureSpec) -> FeatureSpec:
        is_narrow = spec.dtype.is_integer and spec.dtype not in (
            dtypes.int32,
            dtypes.int64,
            dtypes.uint64,
        )
        is_class_id = schema.paths[key][0] == LABELS and spec.shape in ((), (1,))
        if is_narrow and is_class_id:
            return spec.replace(dtype=dtypes.int64)
        return spec

    return schema.map(widen)


def _paths_of_none(value: Any, path: Path) -> list[Path]:
    if isinstance(value, Mapping):
        return [each for key, x in value.items() for each in _paths_of_none(x, (*path, key))]
    if value is None:
        return [path]
    return []


def _is_empty(value: Any) -> bool:
    try:
        return not isinstance(value, str | bytes) and not np.size(value)
    except ValueError:  # Its rows differ in length, so some hold values.
        return False


def _with_axes_that_vary(spec: FeatureSpec, of_empty: FeatureSpec) -> FeatureSpec:
    pairs = enumerate(spec.shape)
    varying = [axis for axis, size in enumerate(of_empty.shape) if size is None]
    return spec.replace(shape=tuple(None if axis in varying else size for axis, size in pairs))


def _has_dtype(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "dtype")
