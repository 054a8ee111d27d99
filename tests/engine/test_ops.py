"""The engine's own hashing and gathering, against TensorFlow's and Arrow's."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from input_gen.engine.columns import ops
from input_gen.engine.columns.gather import gather
from input_gen.engine.columns.strings import as_strings
from input_gen.order.offsets import offsets_of
from input_gen.tf.columns import ops as graph_ops


def test_strings_of_every_length_have_tensorflows_hashes():
    random = np.random.default_rng(0)
    texts = [random.bytes(size) for size in [*range(300), 1000, 4096, 4097]]
    spans = as_strings(texts)
    np.testing.assert_array_equal(ops.fingerprints(spans), graph_ops.fingerprints(texts))
    for buckets in (2**62, 2**63 - 1):
        wanted = tf.strings.to_hash_bucket_fast(texts, buckets)
        np.testing.assert_array_equal(ops.hash_buckets(spans, buckets), wanted)


@given(st.integers(0, 2**31), st.lists(st.integers(-(2**63), 2**63 - 1), max_size=5))
def test_an_example_has_the_same_random_bits_in_the_engine_and_in_the_graph(key, identities):
    identities = np.array(identities, np.int64)
    epochs = np.arange(len(identities))
    found, wanted = (each.row_seeds(key, identities, epochs) for each in (ops, graph_ops))
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(ops.as_share(identities), graph_ops.as_share(identities))


_NUMBERS = st.integers(0, 255)
_TEXTS = st.binary(max_size=20)
_KINDS = {
    pa.int16(): _NUMBERS,
    pa.binary(): _TEXTS,
    pa.list_(pa.float32(), 2): st.lists(_NUMBERS, min_size=2, max_size=2),
    pa.large_list(pa.large_list(pa.large_binary())): st.lists(st.lists(_TEXTS, max_size=3)),
    pa.struct({"a": pa.uint8(), "b": pa.list_(pa.int64())}): st.fixed_dictionaries(
        {"a": st.none() | _NUMBERS, "b": st.lists(_NUMBERS, max_size=3)}
    ),
}


@pytest.mark.parametrize("kind", _KINDS, ids=str)
@given(data=st.data())
def test_rows_are_gathered_from_several_arrays_as_arrow_takes_them(kind, data):
    values = st.lists(st.none() | _KINDS[kind], min_size=2, max_size=10)
    arrays = [
        pa.array(own, kind)[1:] for own in data.draw(st.lists(values, min_size=1, max_size=3))
    ]
    edges = offsets_of(list(map(len, arrays)))
    rows = np.array(data.draw(st.lists(st.integers(0, edges[-1] - 1))), np.int64)
    found = gather(arrays, edges, rows)
    found.validate(full=True)
    assert found.to_pylist() == pa.concat_arrays(arrays).take(rows).to_pylist()
