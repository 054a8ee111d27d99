"""Arrays arrive as they were sent, whichever way they travel."""

import os
import pickle
import socket

import numpy as np
import pytest

from input_gen.engine.workers.channel import Channel, shared_memory
from input_gen.engine.workers.transposed import Transposed


@pytest.mark.parametrize("dtype", [bool, "u1", ">i4", "f2", "U3", "M8[D]", object])
def test_arrays_of_any_size_and_layout_arrive_whole(dtype):
    large = np.arange(30_000).reshape(-1, 3).astype(dtype)
    sent = [large, large[::2], large[:4], large[:4].T, large[:9:2], large[:0], large[1, 1, ...]]
    one, other = socket.socketpair()
    memory = shared_memory()
    with one, other:
        Channel(one, memory).send(sent)
        received, _ = Channel(other, memory).receive()
    os.close(memory)
    for found, wanted in zip(received, sent, strict=True):
        np.testing.assert_array_equal(found, wanted)
        assert found.shape == wanted.shape and found.flags.writeable


@pytest.mark.parametrize(
    "items",
    [
        [({"a": np.full((2, 1), n, "u1")}, {"b": np.int16(n), "c": "x" * n}) for n in range(3)],
        [{"a": 1, "b": 2}, {"b": 3, "a": 4}, {"a": 5}],
        [np.zeros(2, "f4"), np.zeros(2, "f8")],
        [np.zeros(2), np.zeros(3)],
        [np.ones(2, ">i4")] * 2,
        [np.array(1), np.array(2)],
        [np.float32(1), np.int8(2), None],
        [np.str_("a\0"), np.str_("bc")],
        [np.timedelta64(1, "s"), np.timedelta64(1, "D")],
        [(1, 2), (3,)],
        [{}, {}],
        [(), ()],
        [],
    ],
)
def test_examples_that_travel_by_columns_are_the_same_again(items):
    assert repr(pickle.loads(pickle.dumps(Transposed(items), 5))) == repr(
        pickle.loads(pickle.dumps(items, 5))
    )
