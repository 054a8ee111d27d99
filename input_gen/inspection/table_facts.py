"""What `summarize` tells of a table's columns."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm.auto import tqdm

from input_gen.engine.columns.strings import Strings
from input_gen.errors import DataError
from input_gen.formats.tables.column_survey import ColumnSurvey
from input_gen.formats.tables.columnar import ParquetTable
from input_gen.formats.tables.files import TableFile, kind_of
from input_gen.formats.tables.formats import open_table
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.survey import require_known_names, survey
from input_gen.formats.tables.table import Cells
from input_gen.formats.tables.values import Values, as_array
from input_gen.inspection.sketches import Moments, Vocabulary
from input_gen.inspection.statistics import Range
from input_gen.specs import dtypes

_VALUES_TOLD_APART = 2500
_COMMONEST = 3
_LONGEST_COUNTED_VALUE = 200
_BYTES_QUICK_TO_COUNT = 2**28
_MOST_FAULTS = 10


def facts_of_table(
    files: Sequence[TableFile], options: TableOptions, max_rows: int | None
) -> dict[str, Any]:
    """The fields of a `Summary`."""
    table = open_table(files, options, ())
    read = 0
    faults: list[str] = []
    bar = tqdm(desc="Reading", unit=" rows", delay=1, disable=None, leave=False)

    def note(cells: Cells) -> None:
        nonlocal read
        read += len(cells.ids)
        bar.update(len(cells.ids))
        for row in sorted(cells.faults)[: _MOST_FAULTS - len(faults)]:
            faults.append(str(cells.faults[row].at(table.place(int(cells.ids[row])))))

    with bar:
        columns = survey(table, max_rows, make=_ColumnFacts, note=note)
    require_known_names(table, is_strict=True)
    if not any(column.rows for column in columns.values()):
        raise DataError(faults[0] if faults else f"There are no rows in {files[0].path}.")
    size = sum(file.size for file in files)
    is_exact = max_rows is None or size < _BYTES_QUICK_TO_COUNT or isinstance(table, ParquetTable)
    if max_rows is None:
        total = read
    else:
        total = sum(table.count(range(len(table.parts)))) if is_exact else table.estimate_rows()
    return {
        "files": len(files),
        "bytes": size,
        "compression": dict(collections.Counter(kind_of(file)[1] or "none" for file in files)),
        "records": total,
        "is_count_exact": is_exact,
        "records_read": read,
        "features": {name: column.facts() for name, column in columns.items()},
        "specs": {
            name: column.spec(is_whole=read == total, may_be_null=column.has_nulls)
            for name, column in columns.items()
        },
        "faults": faults,
    }


class _ColumnFacts(ColumnSurvey):
    """It gives the facts that `FeatureStatistics` gives for records."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._moments = Moments(1)
        self._range = Range()
        self._bytes = Range()
        self._vocabularies: dict[bool, Vocabulary] = collections.defaultdict(
            lambda: Vocabulary(_VALUES_TOLD_APART)
        )
        self._not_finite = 0

    def add(self, cells: Cells) -> Values | None:
        found = super().add(cells)
        if found is None or found.is_null.all():
            return found
        is_text = isinstance(found.data, Strings)
        if is_text:
            lengths = found.data.lengths
            self._bytes.add(int(lengths[~found.is_null].min()), int(lengths.max()))
            is_counted = ~found.is_null & (lengths <= _LONGEST_COUNTED_VALUE)
            values = as_array(found.data).filter(is_counted)
        else:
            numbers = found.data[~found.is_null]
            values = pa.array(finite := numbers[np.isfinite(numbers)])
            self._not_finite += len(numbers) - len(finite)
            self._moments.add(finite.astype(np.float64)[:, None])
            if len(finite):
                self._range.add(finite.min().item(), finite.max().item())
        distinct, counts = (each.to_pylist() for each in pc.value_counts(values).flatten())
        self._vocabularies[is_text].add(dict(zip(distinct, counts, strict=True)))
        return found

    def facts(self) -> dict[str, Any]:
        dtype = self.spec(is_whole=False, may_be_null=False).dtype
        is_text = self.dtypes[0] == dtypes.string
        commonest = self._vocabularies[is_text].commonest()[: _COMMONEST * (not self.images)]
        lengths = [[least, most] if least <= most else None for least, most in self.lengths]
        facts: dict[str, Any] = {
            "type": dtype.name if self.values else None,
            "steps": lengths[-2] if len(lengths) > 1 else None,
            "length": lengths[-1] if lengths else [1, 1],
            "missing": self.null_rows / max(self.rows, 1),
            "range": None if is_text else self._range.pair(),
            "mean": float(self._moments.mean[0])
            if self._moments.count[0] and not is_text
            else None,
            "not_finite": self._not_finite,
            "bytes": self._bytes.pair(),
            "commonest": [(x.decode(errors="replace") if is_text else x, n) for x, n in commonest],
            "image": None,
            "notes": [self.doubt] if self.doubt else [],
        }
        if self._not_finite:
            facts["notes"].append(f"NaN or infinity is in {self._not_finite:,} of its values.")
        if self.images:
            heights, widths, channels = zip(*(shape for _, shape, _ in self.images), strict=True)
            facts["image"] = {
                "formats": sorted({kind for kind, _, _ in self.images}),
                "height": [min(heights), max(heights)],
                "width": [min(widths), max(widths)],
                "channels": sorted(set(channels)),
            }
        return facts
