"""Random specs with every option, and rows that fit them, as records or as a table."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import input_gen as ig
from tests.strategies import DTYPES, value_for


def any_spec(random, *, for_a_table=False):
    def maybe(chance=0.3):
        return random.random() < chance

    while True:
        shape = [
            random.choice([1, 2, 3, None, None]) for _ in range(random.choice([0, 0, 1, 1, 2, 3]))
        ]
        dtype = str(random.choice(DTYPES.split() + ["string", "int64", "float32"] * 3))
        options = {"is_sequence": maybe(0.2), "keep_shape": maybe(), "keep_null": maybe()}
        options["layout"] = random.choice(["dense", "dense", "sparse", "ragged"])
        one = b"one" if dtype == "string" else 1
        options["default"] = random.choice([None, one, one, ()] if None in shape else [None, one])
        options["pad_value"] = one if maybe() else None
        options["data_format"] = "raw" if maybe(0.2) else None
        axes = [None] * options["is_sequence"] + shape
        if maybe(0.5) and None in axes:
            options["truncate"] = random.choice([False, True, "start"])
            limits = [1, 2, 4, None] if options["truncate"] else [3, 4, None]
            options["max_shape"] = [size or random.choice(limits) for size in axes]
        is_odd = dtype == "complex64" or (options["data_format"] and options["is_sequence"])
        if (for_a_table and is_odd) or (options["keep_shape"] and not axes):
            continue
        with contextlib.suppress(ig.SpecError):
            return ig.FeatureSpec(shape, dtype, **options)


def any_specs(random, **options):
    """Several are alike, so that they share a stack, but a scalar's default may differ."""
    specs = {}
    for kind in "abc"[: random.randint(1, 3)]:
        spec = any_spec(random, **options)
        for number in range(random.choice([1, 1, 3])):
            if spec.default is not None and not (spec.shape or spec.dtype == tf.bool):
                spec = spec.replace(default=b"x" * number if spec.dtype == tf.string else number)
            specs[f"{kind}{number}"] = spec
    return specs


def rows_for(specs, random, count):
    numbers = np.random.default_rng(random.getrandbits(32))

    def value(spec):
        plain = ig.FeatureSpec(spec.shape, spec.dtype, is_sequence=spec.is_sequence)
        is_optional = spec.default is not None or (spec.layout != "dense" and None in spec.shape)
        if is_optional and random.random() < 0.3:
            return None
        if spec.shape[:1] == (None,) and not spec.is_sequence and random.random() < 0.2:
            return value_for(plain, numbers)[:0]
        return value_for(plain, numbers)

    return [{key: value(spec) for key, spec in specs.items()} for _ in range(count)]


def write_table(path, specs, rows):
    def plain(value, spec):
        if isinstance(value, list):
            return [plain(step, spec) for step in value]
        if value is None or spec.data_format:
            return value if value is None else value.tobytes()
        return (value.astype(float) if spec.dtype.is_floating else value).tolist()

    def type_of(spec):
        if spec.data_format:
            return pa.binary()
        names = {"string": "binary", "float16": "float32", "bfloat16": "float32"}
        kind = pa.type_for_alias(names.get(spec.dtype.name, spec.dtype.name))
        for _ in range(len(spec.shape) + spec.is_sequence):
            kind = pa.list_(kind)
        return kind

    columns = {k: pa.array([plain(x[k], s) for x in rows], type_of(s)) for k, s in specs.items()}
    pq.write_table(pa.table(columns), path, row_group_size=7)
    return str(path)


def as_plain(value):
    """A batch from `batches` or from a dataset, in a form that `==` compares bit for bit."""
    if isinstance(value, tf.SparseTensor):
        indices, rows = value.indices.numpy(), int(value.dense_shape[0])
        return "entries", rows, indices.tolist(), as_plain(value.values)
    if isinstance(value, ig.Ragged | tf.RaggedTensor):
        return as_plain(value.row_splits), as_plain(value.values)
    if isinstance(value, dict):
        return {key: as_plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(as_plain, value))
    array = value.numpy() if tf.is_tensor(value) else value
    return (
        str(array.dtype),
        array.shape,
        array.tolist() if array.dtype == object else array.tobytes(),
    )


def as_entries(ragged):
    """What `as_plain` makes of the sparse tensor with the same lists."""
    places = [[row] for row in range(len(ragged.row_splits) - 1)]
    for splits in ragged.nested_row_splits:
        lengths = zip(places, np.diff(splits).tolist(), strict=True)
        places = [[*place, at] for place, length in lengths for at in range(length)]
    return "entries", len(ragged.row_splits) - 1, places, as_plain(ragged.flat_values)


def numpy_batches(generator, mode="eval", **options):
    """Those of `batches`, as `as_plain` makes those of the dataset."""
    specs, found = generator.feature_spec, []
    for batch in generator.batches(mode, **options):
        sparse = {k: as_entries(batch[k]) for k, spec in specs.items() if spec.layout == "sparse"}
        found.append(as_plain(batch) | sparse)
    return found
