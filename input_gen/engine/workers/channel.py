"""Messages between the trainer and its workers, in shared memory.

The memory is a file without a name, so the kernel frees it with the last process that has it open,
however that ends. Arrays travel beside the pickle, and are copied without the GIL.
"""

import copyreg
import io
import os
import pickle
import socket
import struct
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

_NUMBER = struct.Struct("<Q")
_ALIGNMENT = 64
_BYTES_WORTH_A_CALL = 2**13


class Buffers(list[Any]):
    """The `buffer_callback` of a pickler. It collects the large arrays."""

    def __call__(self, buffer: pickle.PickleBuffer) -> bool:
        is_large = buffer.raw().nbytes >= _BYTES_WORTH_A_CALL
        if is_large:
            self.append(buffer.raw())
        return not is_large


def shared_memory() -> int:
    """The descriptor of an empty file."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("input-gen")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def write(memory: int, pieces: Sequence[Any]) -> int:
    """Writes a pickle and its buffers, and gives their size together."""
    sizes = np.array([len(pieces), *map(len, pieces)], "<u8").tobytes()
    end = 0
    for piece in (memoryview(each) for each in (sizes, *pieces)):
        end = _aligned(end)
        while piece:
            done = os.pwrite(memory, piece, end)
            piece = piece[done:]
            end = end + done
    return end


def load(data: Any) -> Any:
    """What `write` wrote. Its arrays are views of `data`."""
    view = memoryview(data)
    (count,) = _NUMBER.unpack_from(data)
    pieces = []
    end = _NUMBER.size * (count + 1)
    for size in struct.unpack_from(f"<{count}Q", data, _NUMBER.size):
        pieces.append(view[_aligned(end) : (end := _aligned(end) + size)])
    return pickle.loads(pieces[0], buffers=pieces[1:])


class Channel:
    """The two ends take turns, so they share one memory. The socket carries only sizes."""

    def __init__(self, connection: socket.socket, memory: int) -> None:
        self.connection = connection
        self.memory = memory

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        buffers = Buffers()
        pickled = io.BytesIO()
        pickler = pickle.Pickler(pickled, 5, buffer_callback=buffers)
        pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: _reduced}
        pickler.dump(message)
        size = write(self.memory, [pickled.getbuffer(), *buffers])
        socket.send_fds(self.connection, [_NUMBER.pack(size)], descriptors)

    def receive(self) -> tuple[Any, list[int]]:
        """The message and its descriptors, or `EOFError` if the other end is gone."""
        size, descriptors, *_ = socket.recv_fds(self.connection, _NUMBER.size, 1)
        if not size:
            raise EOFError
        data = np.empty(_NUMBER.unpack(size)[0], np.uint8)
        done = 0
        while done < len(data):
            done += os.preadv(self.memory, [data[done:].data], done)
        return load(data), descriptors


def _reduced(array: np.ndarray) -> Any:
    """NumPy's own way takes several times as long for a small array, and examples have many."""
    if array.dtype.kind in "biuf" and array.nbytes < _BYTES_WORTH_A_CALL:
        return np.ndarray, (array.shape, array.dtype, bytearray(array.data))
    return array.__reduce_ex__(5)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
