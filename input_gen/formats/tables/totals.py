"""A spreadsheet's last row may sum up the others, and would count as one more example."""

import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from input_gen.errors import DataError
from input_gen.formats.files.stored_files import read_bytes
from input_gen.formats.tables import numbers
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.headers import is_word
from input_gen.formats.tables.lines import Dialect
from input_gen.specs import dtypes

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_TAIL_BYTES = 4096
_ROWS_AT_A_TIME = 2**16
_ROUNDING = 1e-4  # A sheet shows its cells rounded, and adds them up as they are.


def refuse_totals(file: TableFile, dialect: Dialect) -> None:
    """Only a row that is named like one has the file read for this."""
    start = max(file.size - _TAIL_BYTES, len(dialect.preamble))
    lines = read_bytes(file, start, _TAIL_BYTES).decode("latin-1").splitlines()
    mark = dialect.syntax.delimiter.decode()
    last = next((x for x in reversed(lines) if x.replace(mark, "").strip()), "")
    first, *cells = last.split(mark)
    if not _TOTAL.fullmatch(first.strip('" ')) or any(is_word(x.strip('" ')) for x in cells):
        return
    if _ends_in_totals(file, dialect):
        raise DataError(
            f"{file.path} ends in {last!r:.80}, which seems to be a row of totals. Remove it, or "
            "if it is an example, move it up."
        )


def _ends_in_totals(file: TableFile, dialect: Dialect) -> bool:
    """Whether that name stands below numbers, or a number beside it is the sum of two or more."""
    sums, counts, last = np.zeros((3, len(dialect.names)))
    rows = _rows(file, dialect)
    words = 0
    while block := list(itertools.islice(rows, _ROWS_AT_A_TIME)):
        values = np.array([_numbers(block, at, dialect) for at in range(len(dialect.names))])
        sums += np.nansum(values, axis=1)
        counts += np.count_nonzero(np.nan_to_num(values), axis=1)
        words += int(np.isnan(values[0]).sum())
        last = values[:, -1]
    is_below_numbers = 0 in dialect.numeric or (words == 1 and counts[0] > 0)
    return is_below_numbers or any(
        count > 2 and math.isclose(total - own, own, rel_tol=_ROUNDING)
        for total, count, own in zip(sums, counts, last, strict=True)
    )


def _rows(file: TableFile, dialect: Dialect) -> Iterator[Sequence[str]]:
    mark = dialect.syntax.delimiter.decode()
    with open(file.path, encoding="latin-1", newline="") as lines:
        lines.seek(len(dialect.preamble))
        rows = (
            csv.reader(lines, delimiter=mark) if len(mark) == 1 else (x.split(mark) for x in lines)
        )
        yield from (row for row in rows if "".join(row).strip())


def _numbers(rows: list[Sequence[str]], at: int, dialect: Dialect) -> np.ndarray:
    """NaN where a cell is none."""
    texts = pa.array([row[at] if at < len(row) else "" for row in rows])
    spelling = numbers.Spelling(dialect.names[at] in dialect.decimal_commas)
    return numbers.parse(texts, dtypes.float64, spelling)[0].to_numpy(zero_copy_only=False)
