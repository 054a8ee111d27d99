"""Append-only columns in memory or in a folder, read back by row number."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import google_crc32c
import numpy as np
import tensorflow as tf

from input_gen.base.buffers import take_rows
from input_gen.base.errors import DataError
from input_gen.base.storage import read_document, write_document
from input_gen.columns.handover import Signature
from input_gen.columns.rows import Rows, object_array, offsets_of, ranges
from input_gen.columns.varying import Varying, row_offsets
from input_gen.specs.casting import numpy_dtype

Buffers = Mapping[str, Any]

_VERSION = 2
_INDEX = "index.json"
_LONG_STRETCH = 256  # From here on, copying each row by itself beats an index for each value.
_log = logging.getLogger("input_gen")


class ColumnStore:
    """Rows over flat buffers: one for an array of numbers, and two for an array of strings."""

    def __init__(self, signature: Signature, buffers: Buffers) -> None:
        self.signature, self._names = signature, _names(signature)
        self._arrays = {name: _Array(name, spec, buffers) for name, spec in _arrays(signature)}
        self._offsets = {
            key: row_offsets(Varying.from_leaves([self._arrays[x].items for x in names]))
            for key, names in self._names.items()
            if isinstance(signature[key], Varying)
        }

    def column(self, key: str) -> np.ndarray:
        """A whole column of numbers."""
        return self._arrays[self._names[key][0]].items

    def take(self, rows: np.ndarray) -> Rows:
        found: Rows = {}
        for key, names in self._names.items():
            if key in self._offsets:
                pairs = zip(names, self._offsets[key], strict=True)
                leaves = [self._arrays[x].stretches(at[rows], at[rows + 1]) for x, at in pairs]
                found[key] = Varying.from_leaves(leaves)
            else:
                array = self._arrays[names[0]]
                found[key] = array.values_of(take_rows(array.items, rows))
        return found


class _Array:
    """Its `items` are its numbers, or else the numbers of its strings."""

    def __init__(self, name: str, spec: tf.TensorSpec, buffers: Buffers) -> None:
        self._data, self._starts = memoryview(buffers[f"{name}.values"]), None
        if spec.dtype == tf.string:
            self._starts = offsets_of(np.frombuffer(buffers[f"{name}.lengths"], np.int64))
            items = np.arange(len(self._starts) - 1)
        else:
            items = np.frombuffer(self._data, numpy_dtype(spec.dtype))
        self.items = items.reshape(-1, *spec.shape[1:])

    def values_of(self, items: np.ndarray) -> np.ndarray:
        if self._starts is None:
            return items
        bounds = zip(self._starts[items].flat, self._starts[items + 1].flat, strict=True)
        return object_array(bytes(self._data[a:b]) for a, b in bounds).reshape(items.shape)

    def stretches(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        if (stops - starts).sum() <= _LONG_STRETCH * len(starts):
            return self.values_of(take_rows(self.items, ranges(starts, stops - starts)))
        pieces = [self.items[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return self.values_of(np.concatenate(pieces))


def store_in_memory(signature: Signature, blocks: Iterable[Rows]) -> ColumnStore:
    buffers = {name: bytearray() for name in _buffer_names(signature)}
    _append_all(blocks, lambda name, data: buffers[name].extend(data))
    return ColumnStore(signature, buffers)


def write_store(folder: str, signature: Signature, blocks: Iterable[Rows]) -> None:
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
    """Maps a written store into memory, unless it is absent, old, damaged or has other columns."""
    try:
        index = read_document(os.path.join(folder, _INDEX), "cache", _VERSION)
        paths = {name: os.path.join(folder, name) for name in _buffer_names(signature)}
        sizes = {name: os.path.getsize(path) for name, path in paths.items()}
    except (FileNotFoundError, DataError):
        return None
    if index["version"] != _VERSION or index.get("sizes") != sizes:
        return None
    buffers = {
        name: np.memmap(path, mode="r") if sizes[name] else b"" for name, path in paths.items()
    }
    checksums = {name: google_crc32c.value(data) for name, data in buffers.items()}
    if index.get("checksums") != checksums:
        _log.warning("The cache in %s is damaged, so it is filled anew.", folder)
        return None
    return ColumnStore(signature, buffers)


def block_bytes(block: Rows) -> int:
    arrays = (array for _, array in _arrays(block))
    return sum(x.nbytes + (sum(map(len, x.flat)) if x.dtype == object else 0) for x in arrays)


def _names(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    """The names of each column's arrays. They are numbers, as a key may be no name for a file."""
    return {
        key: [f"{number}-{leaf}" for leaf in range(len(columns[key].leaves))]
        if isinstance(columns[key], Varying)
        else [str(number)]
        for number, key in enumerate(sorted(columns))
    }


def _arrays(columns: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, names in _names(columns).items():
        column = columns[key]
        yield from zip(
            names, column.leaves if isinstance(column, Varying) else [column], strict=True
        )


def _buffer_names(signature: Signature) -> list[str]:
    kinds = {True: ("values", "lengths"), False: ("values",)}
    return [
        f"{name}.{kind}" for name, x in _arrays(signature) for kind in kinds[x.dtype == tf.string]
    ]


def _append_all(blocks: Iterable[Rows], append: Callable[[str, bytes], object]) -> None:
    for block in blocks:
        for name, array in _arrays(block):
            if array.dtype == object:
                append(f"{name}.lengths", np.fromiter(map(len, array.flat), np.int64).tobytes())
                append(f"{name}.values", b"".join(array.flat))
            else:
                append(f"{name}.values", array.tobytes())
