"""Puts the rows of a record batch in another order, in a fraction of the time of Arrow's `take`."""

import collections
import ctypes
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns import gather, kernels
from input_gen.engine.columns.values import in_columns
from input_gen.engine.jit.memory import SHORT

_CELLS_WORTH_A_KERNEL = 2**16  # A small table is spared the loading of Numba.
_BYTES_WORTH_A_KERNEL = 2**20
_MOST_TEXT_BYTES = 2**31 - 1

_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def reordered(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """The rows with these numbers, none of which may come twice."""
    size = batch.get_total_buffer_size()
    is_small = (
        len(rows) * batch.num_columns < _CELLS_WORTH_A_KERNEL and size < _BYTES_WORTH_A_KERNEL
    )
    if is_small or size > _MOST_TEXT_BYTES:
        return pc.take(batch, rows, boundscheck=False)
    _, capsule = batch.__arrow_c_array__()  # It describes the batch for as long as it lives.
    address = _address_in(capsule, b"arrow_array")
    arrays: dict[int, pa.Array] = {}
    for kind, numbers in _by_type(batch.schema.serialize().to_pybytes()).items():
        if kind is None:
            taken = pc.take(batch.select(numbers), rows, boundscheck=False).columns
            arrays.update(zip(numbers, taken, strict=True))
            continue
        if kind.num_fields:
            whole = (
                pa.concat_arrays(batch.select(numbers).columns)
                if numbers[1:]
                else batch[numbers[0]]
            )
            whole = gather.take(
                whole, (np.arange(len(numbers))[:, None] * len(batch) + rows).ravel()
            )
            arrays.update(zip(numbers, in_columns(whole, len(rows)), strict=False))
            continue
        cells = len(numbers) * len(rows)
        columns = np.array(numbers)
        is_valid = np.empty(cells, np.uint8)
        if kind == pa.binary():
            room = batch.select(numbers).get_total_buffer_size()
            buffers = [np.empty(cells + 1, np.int32), _room(room)]
            bounds = np.empty(len(rows), np.int64)
            kernels.take_strings(address, columns, rows, bounds, buffers[0], buffers[1], is_valid)
        else:
            buffers = [_room(cells * kind.byte_width)]
            kernels.take_numbers(address, columns, rows, kind.byte_width, buffers[0], is_valid)
        buffers.insert(0, np.packbits(is_valid, bitorder="little"))
        whole = pa.Array.from_buffers(kind, cells, list(map(pa.py_buffer, buffers)))
        pieces = in_columns(whole, len(rows))
        arrays.update(zip(numbers, pieces, strict=False))
    in_order = list(map(arrays.__getitem__, range(batch.num_columns)))
    return pa.RecordBatch.from_arrays(in_order, schema=batch.schema)


@functools.lru_cache(64)
def _by_type(schema: bytes) -> dict[pa.DataType | None, list[int]]:
    """The numbers of the columns. Those that no kernel takes are under `None`."""
    found = collections.defaultdict(list)
    for number, kind in enumerate(pa.ipc.read_schema(pa.py_buffer(schema)).types):
        has_a_kernel = kind == pa.binary() or (pa.types.is_primitive(kind) and kind.byte_width >= 4)
        has_a_kernel |= isinstance(kind, pa.LargeListType | pa.StructType)
        found[kind if has_a_kernel else None].append(number)
    return found


def _room(size: int) -> np.ndarray:
    """Bytes from Arrow's pool, which the batches that they replace go back to."""
    return np.frombuffer(pa.allocate_buffer(size + SHORT), np.uint8)
