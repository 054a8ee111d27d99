"""Hypothesis strategies for specs, and random values that fit them."""

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

import input_gen as ig

DTYPES = (
    "bool string float16 bfloat16 float32 float64 complex64 "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)
sizes = st.sampled_from([1, 2, 3, None])


@st.composite
def specs(draw):
    options = {"is_sequence": draw(st.sampled_from([False, False, True]))}
    if draw(st.integers(0, 4)) == 0:
        count = draw(st.lists(sizes, max_size=1))
        shape = (*count, draw(sizes), draw(sizes), draw(st.sampled_from([1, 3, 4])))
        return ig.FeatureSpec(
            shape, draw(st.sampled_from(["uint8", "uint16"])), data_format="png", **options
        )
    shape, dtype = draw(st.lists(sizes, max_size=3)), draw(st.sampled_from(DTYPES.split()))
    if dtype != "string" and shape.count(None) < 2 and draw(st.booleans()):
        options["data_format"] = "raw"
    return ig.FeatureSpec(shape, dtype, **options)


keys = st.sampled_from(["a", "b", "größe", "c d"])
structures = st.dictionaries(
    keys, specs() | st.dictionaries(keys, specs(), min_size=1, max_size=2), min_size=1, max_size=3
)


def value_for(spec, random):
    if spec.is_sequence:
        return [
            value_for(spec.replace(is_sequence=False), random) for _ in range(random.integers(1, 4))
        ]
    shape = [size or random.integers(1, 4) for size in spec.shape]
    if spec.dtype == tf.string:
        items = [random.bytes(random.integers(0, 4)) + b"\0" for _ in range(int(np.prod(shape)))]
        return np.array(items, dtype=object).reshape(shape)
    dtype = spec.dtype.as_numpy_dtype
    if spec.dtype.is_integer:
        return np.asarray(
            random.integers(spec.dtype.min, spec.dtype.max, shape, dtype, endpoint=True)
        )
    values = np.asarray(random.normal(size=shape))
    return np.asarray(values > 0 if spec.dtype == tf.bool else values).astype(dtype)


def padded(values, spec):
    """Arrays, or nested lists of them, padded into one by NumPy alone."""
    arrays = [padded(value, spec) if isinstance(value, list) else value for value in values]
    shape = np.max([array.shape for array in arrays], axis=0).astype(int)
    result = np.full((len(arrays), *shape), b"" if spec.dtype == tf.string else 0, arrays[0].dtype)
    for row, array in enumerate(arrays):
        result[(row, *map(slice, array.shape), ...)] = array
    return result
