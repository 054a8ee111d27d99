"""Arrays arrive as they were sent, whichever way they travel."""

import os
import socket

import numpy as np
import pytest

from input_gen.engine.workers.channel import Channel, shared_memory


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
