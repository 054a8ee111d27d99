"""`Table`: files of one format, in parts that give the cells of chosen columns."""

import abc
import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from input_gen.engine.rows import split_id
from input_gen.errors import DataError, Mismatch, listing
from input_gen.formats.files.digests import files_digest
from input_gen.formats.files.stored_files import held
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.nested import Flattened, select
from input_gen.formats.tables.options import ROW_ID, TABLE_ID, TableOptions
from input_gen.specs.feature_spec import FeatureSpec

_T = TypeVar("_T")

Wanted = Mapping[str, FeatureSpec | None]
"""The columns to read, each with a spec that it is read by, if there is one yet."""


class Part(NamedTuple):
    """A text file, or a row group, record batch or stripe, with its number in the file."""

    file: TableFile
    group: int
    size: int


class StoredColumns(collections.UserDict[str, Any]):
    """Arrays that are `is_plain`, in `data`. Looking one up gives it as a `Flattened`."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self.data = columns  # The base class would copy them one by one.

    def __getitem__(self, name: str) -> Flattened:
        return select(self.data[name], ())


@dataclasses.dataclass(kw_only=True)
class Cells:
    """Some rows as they are stored.

    Attributes:
        ids: Each row's part, and a number that grows through the part. See `rows.ID`.
        columns: Those wanted that the file has.
        faults: By row, why it cannot be read. Its cells are then null.
        decimal_commas: The columns of text whose numbers are known to have a decimal comma.
    """

    ids: np.ndarray
    columns: StoredColumns
    faults: dict[int, Mismatch] = dataclasses.field(default_factory=dict)
    decimal_commas: frozenset[str] = frozenset()
    is_comma_separated: bool = False

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + sum(each.values.nbytes for each in self.columns.values())


class Table(abc.ABC):
    """Files of one format.

    Attributes:
        is_text: Whether cells are text that may spell numbers, and have no type of their own.
        spells_times: Whether the format has no type for times, which are then written as text.
        has_schema: Whether a file's beginning tells which columns it has, and which are lists.
        is_expected: If it is set, any column for which it is false is an error once it is met.
        name: A digest of its rows, if a log gives one; and `title`, that log's version in words.
        facts: What a pass over a column has found out, by a key of the caller's.
        partitions: By key, the value that each part's folders give it.
    """

    is_text = False
    spells_times = False
    has_schema = True
    is_expected: Callable[[str], bool] | None = None
    name: str | None = None
    title: str | None = None

    def __init__(self, files: Sequence[TableFile], parts: Sequence[Part], options: TableOptions):
        self.files = files
        self.parts = parts
        self.options = options
        self.facts: dict[object, Any] = {}
        self._describes_all = False
        self._checked_layouts: set[object] = set()
        folders = [dict(part.file.partition) for part in parts]
        keys = dict.fromkeys(key for each in folders for key in each)
        self.partitions = {k: pa.array([x.get(k) for x in folders], pa.string()) for k in keys}

    @abc.abstractmethod
    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        """Every column that can be read, as a type of values within any number of lists."""

    @abc.abstractmethod
    def read(self, part: int, wanted: Wanted, rows: int) -> Iterator[Callable[[], Cells]]:
        """Tasks for a part's rows, about so many each, or fewer if they are large."""

    @abc.abstractmethod
    def count(self, parts: Sequence[int]) -> list[int]: ...

    @abc.abstractmethod
    def estimate_rows(self) -> int:
        """About how many rows there are, without a pass over them."""

    @abc.abstractmethod
    def stored_row_bytes(self, wanted: Wanted) -> int:
        """About the bytes that are read for a row, once they are inflated."""

    @abc.abstractmethod
    def place(self, row_id: int) -> str:
        """Where a row is stored, in words."""

    def cells_of(self, part: int, wanted: Wanted, rows: int) -> Iterator[Cells]:
        """What `read` gives, completed."""
        with held(self.parts[part].file):
            yield from (self.completed(x(), wanted) for x in self.read(part, wanted, rows))

    def completed(self, cells: Cells, wanted: Wanted) -> Cells:
        """With the columns that no file holds. A file's own wins over a folder of its name."""
        if self.is_expected and self.has_schema and len(cells.ids):
            self._require_expected(self.parts[split_id(int(cells.ids[0]))[0]].file)
        if self.partitions:
            for name, key in self.fact(Table._partition_keys, tuple(wanted)).items():
                if name not in cells.columns:
                    cells.columns[name] = self.partitions[key].take(split_id(cells.ids)[0])
        if ROW_ID in wanted:
            cells.columns[ROW_ID] = pa.array(cells.ids)
            cells.columns[TABLE_ID] = pa.array(np.full(len(cells.ids), self.id))
        return cells

    def fact(self, find: Callable[..., _T], *arguments: Any, key: Any = None) -> _T:
        """`find(self, *arguments)`, found only once. So no task takes a step for each column.

        Args:
            key: What the result depends on, if that is less than the arguments.
        """
        key = find, arguments if key is None else key
        if key not in self.facts:
            self.facts[key] = find(self, *arguments)
        return cast(_T, self.facts[key])

    @functools.cached_property
    def id(self) -> int:
        """Tells it from the other tables of a mixture."""
        return int(files_digest(self.files)[:15], 16)

    def adds(self, name: str) -> bool:
        """Whether `completed` gives this column."""
        return name in (ROW_ID, TABLE_ID) or self.partition_key(name) is not None

    def describe(self, *, in_full: bool) -> None:
        """Looks for the columns as far as inference reads, or else in all the data."""
        self._describes_all |= in_full

    def is_from_pandas(self) -> bool:
        """Whether the files say so. pandas stores whole numbers as floats if some are null."""
        return False

    def partition_key(self, name: str) -> str | None:
        return matching(name, self.partitions, self.files[0])

    def rows_within(self, size: int, part: int, wanted: Wanted) -> int:
        """About how many rows take so many bytes, by the first of a part."""
        first = next((task() for task in self.read(part, wanted, 1)), None)
        if first:
            return max(size * len(first.ids) // first.nbytes, 1)
        return 1

    def type_of(self, file: TableFile, name: str) -> pa.DataType | None:
        """The type of what a spec with this name reads, or `None` if the file lacks it."""
        columns = self.columns_of(file)
        found = matching(name, columns, file)
        if found is None:
            return None
        return columns[found]

    def lacks(self, file: TableFile, name: str) -> bool:
        """Whether no row of the file can have this column."""
        return self.has_schema and self.type_of(file, name) is None

    def layout_of(self, file: TableFile) -> object:
        """A value that only files with the same columns share."""
        return file

    def described_files(self) -> Sequence[TableFile]:
        """The files whose columns are looked at before any is read."""
        return self.files

    def bytes_while_open(self, wanted: Wanted) -> int:
        """About the memory that reading a part takes, apart from the rows that it gives."""
        return 0

    def _partition_keys(self, names: Sequence[str]) -> dict[str, str]:
        keys = {name: self.partition_key(name) for name in names}
        return {name: key for name, key in keys.items() if key}

    def _require_expected(self, file: TableFile) -> None:
        layout = self.layout_of(file)
        if self.is_expected and layout not in self._checked_layouts:
            for name in (x for x in self.columns_of(file) if not self.is_expected(x)):
                raise unexpected(file.path, name)
            self._checked_layouts.add(layout)


def unexpected(place: str, name: str) -> DataError:
    return DataError(
        f"{place}: there is a column {name!r}, which the rows that the specs were inferred from "
        f"lack. Leave it out with exclude=[{name!r}], or give feature_spec. `input-gen inspect "
        "--all` prints the specs of all rows."
    )


def matching(name: str, present: Iterable[str], file: TableFile) -> str | None:
    """The name itself, or else the one that differs from it only in letter case or spacing."""
    present = list(present)
    found = [x for x in present if x == name] or [x for x in present if plain(x) == plain(name)]
    if len(found) > 1:
        raise DataError(
            f"{file.path} has several columns that {name!r} may mean: {listing(found)}. Rename "
            "them, or give a CSV file's column_names."
        )
    if found:
        return found[0]
    return None


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()
