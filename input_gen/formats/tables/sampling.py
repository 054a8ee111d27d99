"""Looks over a table: its sample, and how a column spells its times."""

from collections.abc import Iterable, Iterator

from input_gen.engine.columns.arrow_types import is_text
from input_gen.formats.tables.table import Cells, Table
from input_gen.formats.tables.times import Written
from input_gen.io.fingerprints import spread
from input_gen.specs.feature_spec import DAY, MICROSECOND

SAMPLE_ROWS = 50_000
_PARTS_SAMPLED = 16
_SAMPLE_BYTES = 2**25
_ROWS_AT_A_TIME = 4096


def sample(table: Table, names: Iterable[str], max_rows: int | None) -> Iterator[Cells]:
    """All rows, or some from the beginnings of parts that are spread over the table."""
    wanted = dict.fromkeys(names)
    if max_rows is None:
        for part in range(len(table.parts)):
            yield from table.cells_of(part, wanted, _ROWS_AT_A_TIME)
        return
    parts = spread(len(table.parts), min(_PARTS_SAMPLED, max_rows))
    for part in parts:
        rows = max_rows // len(parts)
        size = _SAMPLE_BYTES // len(parts)
        for cells in table.cells_of(part, wanted, min(table.rows_within(size, part, wanted), rows)):
            yield cells
            rows = rows - len(cells.ids)
            size = size - cells.nbytes
            if min(rows, size) <= 0:
                break


def time_unit(table: Table, name: str) -> str | None:
    """Days if the sample shows only dates, and `None` if it shows no time at all."""
    key = ("time unit", name)
    if key not in table.facts:
        found = [each for each in _written(table, name, SAMPLE_ROWS) if each.is_time.any()]
        unit = MICROSECOND if any(each.has_clock for each in found) else DAY
        table.facts[key] = unit if found else None
    return table.facts[key]


def is_day_first(table: Table, name: str) -> bool | None:
    """What the first cell says that can be read only one way, however far that lies."""
    key = ("day first", name)
    if key not in table.facts:
        told = (each.is_day_first() for each in _written(table, name, None))
        table.facts[key] = next((each for each in told if each is not None), None)
    return table.facts[key]


def _written(table: Table, name: str, max_rows: int | None) -> Iterator[Written]:
    columns = (cells.columns.get(name) for cells in sample(table, [name], max_rows))
    return (Written(each.values) for each in columns if each and is_text(each.values.type))
