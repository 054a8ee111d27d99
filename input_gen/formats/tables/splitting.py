"""Splits rows of delimited text into cells: plain ones in a kernel, and any others with Arrow."""

import itertools
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.csv

from input_gen.formats.tables import kernels
from input_gen.formats.tables.options import BACKSLASH, NO_QUOTING
from input_gen.formats.tables.scanner import ESCAPE, QUOTE, Buffer, Scan, Syntax, holds, padding
from input_gen.order.offsets import offsets_of

_BYTES_PARSED_TOGETHER = 2**19  # Arrow goes through them for each column, so they should be cached.


def split_quickly(
    data: Buffer, scan: Scan, syntax: Syntax, width: int, numbers: Collection[int]
) -> dict[int, pa.Array]:
    """What `split` gives, in a fraction of its time if all the rows are plain."""
    rows = len(scan.starts)
    text = np.frombuffer(data, np.uint8)
    if not rows or syntax.mark != syntax.delimiter or syntax.quoting == BACKSLASH:
        return split(data, scan, syntax, width, numbers)
    slots = np.full(width, len(numbers))  # The last row takes the columns that are not wanted.
    slots[list(numbers)] = np.arange(len(numbers))
    cells = np.empty((len(numbers) + 1, rows), np.int64)
    quote = -1 if syntax.quoting == NO_QUOTING else QUOTE
    if not kernels.find_cells(text, scan.starts, scan.stops, syntax.mark[0], quote, slots, cells):
        return split(data, scan, syntax, width, numbers)
    sizes = cells[:-1].view(np.int32)[:, 1::2]
    ends = offsets_of(sizes.sum(axis=1))
    content = np.empty(ends[-1], np.uint8)
    offsets = np.empty(sizes.size + 1, np.int32)
    kernels.copy_cells(text, cells, ends, content, offsets)
    is_valid = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
    buffers = list(map(pa.py_buffer, (is_valid, offsets, content)))
    whole = pa.Array.from_buffers(pa.string(), sizes.size, buffers)
    columns = map(whole.slice, range(0, sizes.size, rows), itertools.repeat(rows))
    return dict(zip(numbers, columns, strict=True))


def split(
    data: Buffer, scan: Scan, syntax: Syntax, width: int, numbers: Collection[int]
) -> dict[int, pa.Array]:
    """The columns of these numbers, as text. `ArrowInvalid` if a row has another width.

    Arrow is left nothing to guess.
    """
    if not len(scan.starts):
        return dict.fromkeys(numbers, pa.array([], pa.string()))
    text = _rows_alone(data, scan, syntax)
    keys = list(map(str, numbers))
    has_quotes = syntax.quoting != NO_QUOTING and holds(data, QUOTE)
    # Arrow finds the edges of its blocks by line breaks, so none of those may be quoted.
    longest = int((scan.stops - scan.starts).max())
    has_quoted_breaks = len(scan.quoted_breaks) > 0
    size = len(text) + 1 if has_quoted_breaks else max(_BYTES_PARSED_TOGETHER, 4 * longest)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=size, column_names=list(map(str, range(width)))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=syntax.mark.decode(),
            quote_char='"' if has_quotes else False,  # Without one, it is an eighth faster.
            escape_char="\\" if syntax.quoting == BACKSLASH else False,
            newlines_in_values=has_quoted_breaks,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=keys,
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    columns = map(pa.ChunkedArray.chunk, table.combine_chunks().columns, itertools.repeat(0))
    return dict(zip(numbers, columns, strict=True))


def _rows_alone(data: Buffer, scan: Scan, syntax: Syntax) -> np.ndarray:
    """The rows, each with one byte of its line break, and without the spaces around cells."""
    own = slice(int(scan.starts[0]), int(scan.stops[-1]) + 1)
    array = np.frombuffer(data, np.uint8)
    if syntax.mark != syntax.delimiter:
        is_text = (array == QUOTE) | (array == ESCAPE) | _within(len(data), *_pairs(scan.quoted))
        array = np.where(is_text, array, np.frombuffer(scan.text, np.uint8))
    gaps = (scan.stops[:-1] + 1, scan.starts[1:])
    spaces = padding(scan, syntax.mark)
    has_gaps = (gaps[1] - gaps[0]).max(initial=0) > 1  # A gap of one is CRLF's LF.
    if not (has_gaps or len(spaces[0]) or syntax.quoting == BACKSLASH):
        return array[own]
    is_kept = ~(_within(len(data), *gaps) | _within(len(data), *spaces))
    if syntax.quoting != BACKSLASH:
        return array[own][is_kept[own]]
    copies = is_kept.astype(np.intp)
    copies[_plain_backslashes(array, scan)] *= 2  # Arrow takes every one for an escape.
    return np.repeat(array[own], copies[own])


def _plain_backslashes(array: np.ndarray, scan: Scan) -> np.ndarray:
    """As in Spark, one escapes a quote anywhere, and another backslash only in a quoted cell."""
    simple = np.frombuffer(scan.text, np.uint8)
    places = np.flatnonzero(array[:-1] == ESCAPE)
    escapes_a_quote = (array[places + 1] == QUOTE) & (simple[places + 1] != QUOTE)
    return places[(simple[places] == ESCAPE) | (scan.unquoted(places) & ~escapes_a_quote)]


def _pairs(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return places[::2], places[1::2]


def _within(size: int, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """For each byte, whether one of these ranges holds it."""
    depth = np.zeros(size + 1, np.int8)
    depth[starts] += 1
    depth[stops] -= 1
    return np.cumsum(depth[:-1], dtype=np.int8) > 0
