"""Looks at a table's columns with no specs, and finds the specs that read them."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

import pyarrow as pa

from input_gen.engine.columns.arrow_types import shape_and_values
from input_gen.errors import DataError, SpecError, did_you_mean, unknown
from input_gen.formats.tables import sampling
from input_gen.formats.tables.column_survey import ColumnSurvey
from input_gen.formats.tables.nested import is_vector
from input_gen.formats.tables.table import Cells, Table, plain
from input_gen.formats.tables.values import (
    dtype_for,
)

_log = logging.getLogger("input_gen")
_Survey = TypeVar("_Survey", bound=ColumnSurvey)


def survey(
    table: Table,
    max_rows: int | None,
    *,
    only: Iterable[str] | None = None,
    make: Callable[[Table, str, list[pa.DataType]], _Survey],
    note: Callable[[Cells], object] = lambda _: None,
) -> dict[str, _Survey]:
    """Looks at all rows, or at a sample.

    Args:
        only: The columns to look at. By default, all that the options do not exclude.
        note: Is shown all the cells.
    """
    table.describe(in_full=max_rows is None)
    is_chosen = among(only or ())
    is_excluded = among(table.options.exclude)
    surveys = {}
    for name, kinds in stored_columns(table).items():
        if is_excluded(name) if only is None else not is_chosen(name):
            continue
        for _, kind in map(shape_and_values, kinds):
            if dtype_for(kind) is None and not is_vector(kind):
                raise DataError(
                    f"{table.files[0].path}: column {name!r} holds {kind}, for which there is no "
                    f"dtype. Leave it out with exclude=[{name!r}]."
                )
        surveys[name] = make(table, name, kinds)
    for cells in sampling.sample(table, surveys, max_rows) if surveys else ():
        note(cells)
        for each in surveys.values():
            each.add(cells)
    for each in surveys.values():
        if each.doubt:
            _log.warning("%s", each.doubt)
    return surveys


def stored_columns(table: Table) -> dict[str, list[pa.DataType]]:
    """Each column's types in the files that describe the table. A partition has none."""
    stored: dict[str, tuple[str, list[pa.DataType]]] = {}
    for file in table.described_files() if table.has_schema else table.files[:1]:
        own = table.columns_of(file)
        are_distinct = len(set(map(plain, own))) == len(own)
        for name, kind in own.items():
            stored.setdefault(plain(name) if are_distinct else name, (name, []))[1].append(kind)
    return dict(stored.values()) | {key: [] for key in table.partitions if plain(key) not in stored}


def among(names: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a column is one of these, or lies within one, in any letter case or spacing."""
    starts = tuple(plain(x) + "/" for name in names for x in (name, name.replace(".", "/")))
    return lambda name: (plain(name) + "/").startswith(starts)


def require_known_names(table: Table, *, is_strict: bool, known: Iterable[str] = ()) -> None:
    """A misspelt name in `exclude` would leave its column in.

    Args:
        is_strict: Otherwise only a near miss is refused, as later data may lack a column.
        known: The columns that earlier data had.
    """
    options = table.options
    names = list({**stored_columns(table), **dict.fromkeys(known)})
    for option, given in (("exclude", options.exclude), ("dtypes", dict(options.dtypes))):
        others = [name for name in names if not among(given)(name)]
        for name in (x for x in given if not any(map(among([x]), names))):
            if (is_strict and table.has_schema) or did_you_mean(name, others):
                raise SpecError(
                    f"{table.files[0].path}: {unknown(f'column in {option}', name, names)}"
                )
