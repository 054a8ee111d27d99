"""Collects blocks of rows into whole columns, in memory or in a folder."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from fastcrc import crc32

from input_gen.base.errors import DataError
from input_gen.base.lazy import tf
from input_gen.base.storage import read_document, write_document
from input_gen.columns.handover import Signature
from input_gen.columns.rows import Rows, Spans, compacted, offsets_of
from input_gen.specs.casting import numpy_dtype

_VERSION = 3
_INDEX = "index.json"
_log = logging.getLogger("input_gen")


def store_in_memory(signature: Signature, blocks: Iterable[Rows]) -> Rows:
    buffers = {name: bytearray() for name in _names(signature)}
    for name, data in _pieces(signature, blocks):
        buffers[name] += data
    return _rows_over(signature, buffers)


def write_store(folder: str, signature: Signature, blocks: Iterable[Rows]) -> None:
    with contextlib.ExitStack() as stack:
        paths = {name: os.path.join(folder, name) for name in _names(signature)}
        files = {name: stack.enter_context(open(path, "wb")) for name, path in paths.items()}
        for name, data in _pieces(signature, blocks):
            files[name].write(data)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    checksums = {name: crc32.iscsi(data) for name, data in _mapped(folder, signature).items()}
    write_document(os.path.join(folder, _INDEX), "cache", _VERSION, {"checksums": checksums})


def open_store(folder: str, signature: Signature) -> Rows | None:
    """Maps a written store into memory, unless it is absent, old or damaged."""
    try:
        index = read_document(os.path.join(folder, _INDEX), "cache", _VERSION)
        buffers = _mapped(folder, signature)
    except (FileNotFoundError, DataError):
        return None
    if index.get("checksums") != {name: crc32.iscsi(data) for name, data in buffers.items()}:
        _log.warning("The cache in %s is damaged, so it is filled anew.", folder)
        return None
    return _rows_over(signature, buffers)


def bytes_in(rows: Rows) -> int:
    return sum(
        int(x.lengths.sum()) + x.lengths.nbytes if isinstance(x, Spans) else x.nbytes
        for x in rows.values()
    )


def _names(signature: Signature) -> list[str]:
    """Buffers are numbered, as a column's key may be no name for a file."""
    kinds = {True: ("values", "lengths"), False: ("values",)}
    specs = enumerate(signature.values())
    return [f"{n}.{kind}" for n, spec in specs for kind in kinds[spec.dtype == tf.string]]


def _pieces(signature: Signature, blocks: Iterable[Rows]) -> Iterator[tuple[str, memoryview]]:
    for block in blocks:
        for number, key in enumerate(signature):
            column = block[key]
            if isinstance(column, Spans):
                yield f"{number}.lengths", np.ascontiguousarray(column.lengths).data
                column = compacted(column).data
            yield f"{number}.values", np.ascontiguousarray(column).reshape(-1).view(np.uint8).data


def _mapped(folder: str, signature: Signature) -> dict[str, Any]:
    paths = {name: os.path.join(folder, name) for name in _names(signature)}
    return {
        name: np.memmap(x, mode="r") if os.path.getsize(x) else b"" for name, x in paths.items()
    }


def _rows_over(signature: Signature, buffers: Mapping[str, Any]) -> Rows:
    rows: Rows = {}
    for number, (key, spec) in enumerate(signature.items()):
        values = np.frombuffer(buffers[f"{number}.values"], np.uint8)
        if spec.dtype == tf.string:
            lengths = np.frombuffer(buffers[f"{number}.lengths"], np.int64)
            rows[key] = Spans(values, offsets_of(lengths)[:-1], lengths)
        else:
            rows[key] = values.view(numpy_dtype(spec.dtype)).reshape(-1, *spec.shape[1:])
    return rows
