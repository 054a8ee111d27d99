"""Append-only columns in memory or in a folder, read back by row number."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import google_crc32c
import numpy as np
import tensorflow as tf

from input_gen.records.blocks import Block
from input_gen.records.buffers import take_rows
from input_gen.records.packing import object_array
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.errors import DataError
from input_gen.specs.storage import read_document, write_document

Signature = Mapping[str, tf.TensorSpec]
Buffers = Mapping[str, Any]

_VERSION = 2
_INDEX = "index.json"
_log = logging.getLogger("input_gen")


class ColumnStore:
    """Rows over flat buffers: one for a column of numbers, and two for a column of strings."""

    def __init__(self, signature: Signature, buffers: Buffers) -> None:
        self._signature = signature
        self._columns, self._strings = {}, {}
        for name, (key, spec) in enumerate(sorted(signature.items())):
            data = buffers[f"{name}.values"]
            if spec.dtype == tf.string:
                ends = np.cumsum(np.frombuffer(buffers[f"{name}.lengths"], np.int64))
                self._strings[key] = (memoryview(data), np.concatenate([[0], ends]))
                values = np.arange(len(ends))
            else:
                values = np.frombuffer(data, numpy_dtype(spec.dtype))
            self._columns[key] = values.reshape(-1, *spec.shape[1:])

    def column(self, key: str) -> np.ndarray:
        return self._columns[key]

    def take(self, rows: np.ndarray) -> Block:
        block = {key: take_rows(column, rows) for key, column in self._columns.items()}
        for key, (data, starts) in self._strings.items():
            bounds = zip(starts[block[key]].flat, starts[block[key] + 1].flat, strict=True)
            block[key] = object_array(bytes(data[a:b]) for a, b in bounds).reshape(block[key].shape)
        return block


def store_in_memory(signature: Signature, blocks: Iterable[Block]) -> ColumnStore:
    buffers = {name: bytearray() for name in _buffer_names(signature)}
    _append_all(blocks, lambda name, data: buffers[name].extend(data))
    return ColumnStore(signature, buffers)


def write_store(folder: str, signature: Signature, blocks: Iterable[Block]) -> None:
    with contextlib.ExitStack() as stack:
        files = {
            name: stack.enter_context(open(os.path.join(folder, name), "wb"))
            for name in _buffer_names(signature)
        }
        checksums = dict.fromkeys(files, 0)

        def append(name: str, data: bytes) -> None:
            files[name].write(data)
            checksums[name] = google_crc32c.extend(checksums[name], data)

        _append_all(blocks, append)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
        sizes = {name: file.tell() for name, file in files.items()}
    index = {"sizes": sizes, "checksums": checksums}
    write_document(os.path.join(folder, _INDEX), "cache", _VERSION, index)


def open_store(folder: str, signature: Signature) -> ColumnStore | None:
    """Maps a written store into memory, unless it is absent, incomplete or damaged."""
    try:
        index = read_document(os.path.join(folder, _INDEX), "cache", _VERSION)
        paths = {name: os.path.join(folder, name) for name in _buffer_names(signature)}
        sizes = {name: os.path.getsize(path) for name, path in paths.items()}
    except (FileNotFoundError, DataError):
        return None
    if index.get("sizes") != sizes:
        return None
    buffers = {
        name: np.memmap(path, mode="r") if sizes[name] else b"" for name, path in paths.items()
    }
    if index["version"] > 1:  # Version 1 has no checksums.
        checksums = {name: google_crc32c.value(data) for name, data in buffers.items()}
        if index.get("checksums") != checksums:
            _log.warning("The cache in %s is damaged, so it is filled anew.", folder)
            return None
    return ColumnStore(signature, buffers)


def block_bytes(block: Block) -> int:
    columns = block.values()
    return sum(x.nbytes + (sum(map(len, x.flat)) if x.dtype == object else 0) for x in columns)


def _buffer_names(signature: Signature) -> list[str]:
    specs = enumerate(spec for _, spec in sorted(signature.items()))
    kinds = {True: ("values", "lengths"), False: ("values",)}
    return [f"{name}.{kind}" for name, spec in specs for kind in kinds[spec.dtype == tf.string]]


def _append_all(blocks: Iterable[Block], append: Callable[[str, bytes], object]) -> None:
    for block in blocks:
        for name, key in enumerate(sorted(block)):
            column = block[key]
            if column.dtype == object:
                append(f"{name}.lengths", np.fromiter(map(len, column.flat), np.int64).tobytes())
                append(f"{name}.values", b"".join(column.flat))
            else:
                append(f"{name}.values", column.tobytes())
