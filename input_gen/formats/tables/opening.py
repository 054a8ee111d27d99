"""Opens a table's files for Arrow."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from input_gen.formats.files.compression import inflated, readable
from input_gen.formats.tables.files import TableFile, kind_of
from input_gen.formats.tables.options import COLUMNAR


@contextlib.contextmanager
def opened(file: TableFile, ranges: Iterable[tuple[int, int]] = ()) -> Iterator[Any]:
    """The file's bytes, inflated if they are compressed as a whole.

    Args:
        ranges: The starts and stops of what will be read, if that is known.
    """
    with readable(file):
        kind, compression = kind_of(file)
        with inflated(file, compression, ranges if kind in COLUMNAR else None) as stream:
            yield stream
