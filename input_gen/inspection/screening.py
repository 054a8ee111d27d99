"""Finds the faults of every example, those that decoding lets through included."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from input_gen.base.errors import DataError, Mismatch
from input_gen.columns.codec import image_format
from input_gen.columns.jpegs import stops_early
from input_gen.columns.rows import Rows, in_pieces, length, offsets_of, take, with_objects
from input_gen.columns.varying import Varying, row_offsets
from input_gen.engine.stacks import unstacked
from input_gen.formats.example.messages import parse_proto, values_of
from input_gen.runtime.graphs import eagerly
from input_gen.sources.decoder import StoredRecords
from input_gen.sources.source import ReadOptions, Source
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec, is_image
from input_gen.specs.schema import Columns
from input_gen.stages.runner import Runner, all_columns, failures

Faults = list[tuple[int, Mismatch]]
_PIECE_ROWS = 1024


def faults_by_block(source: Source, max_examples: int | None) -> Iterator[tuple[int, Faults]]:
    """Each block's size, and its faults with their rows."""
    specs, left = source.schema.specs, max_examples or math.inf
    floats = {key: str(spec.name) for key, spec in specs.items() if _must_be_finite(spec)}
    size = min(Runner(source).piece_rows, _PIECE_ROWS)
    decode = _decoding(source)

    def screened(rows: Rows) -> tuple[int, Faults]:
        good, faults = np.arange(length(rows)), []
        try:
            columns = decode(rows)
        except failures():
            if not (faults := list(source.faults(rows))):
                raise DataError("A block does not decode, for no fault of one example.") from None
            good = np.setdiff1d(good, [row for row, _ in faults])
            columns = decode(take(rows, good)) if len(good) and floats else {}
        found = []
        for key in floats if columns else ():
            found += [(row, key) for row in good[_not_finite(columns[key], len(good))]]
        if found or any(map(is_image, specs.values())):
            block = with_objects(source.fetch(rows))
            stored = list(source.decoder.records_in(block))
            for row, key in sorted(found):
                holder = next((x for x in stored if _holds(x, floats[key])), None)
                place = holder.place(row) if holder else source.decoder.place(block, row)
                problem = "holds NaN or infinity, which would spread to the weights. Replace it."
                faults.append((int(row), Mismatch("not finite", floats[key], problem).at(place)))
            faults += [fault for each in stored for fault in _short_scans(each)]
        return length(rows), faults

    with eagerly():
        blocks = source.scan(ReadOptions(size), lambda x: list(map(screened, in_pieces(x, size))))
        for count, faults in (each for block in blocks for each in block):
            yield int(min(count, left)), [each for each in faults if each[0] < left]
            if (left := left - count) <= 0:
                return


def _decoding(source: Source) -> Callable[[Rows], Columns]:
    """A function that decodes rows, or raises one of the `failures`."""
    stacker = source.decoder.stacker
    if stacker is None or source.decoder.needs_the_graph:
        run = Runner(source).compiled(all_columns)
        return lambda rows: run(rows, 0)

    def decode(rows: Rows) -> Columns:
        columns: Columns = {}
        for stack, stack_spec in zip(stacker.good_stacks([rows]), stacker.stack_specs, strict=True):
            columns |= unstacked(stack, stack_spec)
        return columns

    return decode


def _must_be_finite(spec: FeatureSpec) -> bool:
    """Whether it is of floats, and neither its default nor its padding shows NaN to be meant."""
    if not spec.dtype.is_floating or is_image(spec):
        return False
    marks = (cast(x, dtypes.float64, "") for x in (spec.default, spec.pad_value) if x is not None)
    return all(np.isfinite(mark).all() for mark in marks)


def _not_finite(column: np.ndarray | Varying, rows: int) -> np.ndarray:
    """For each row, whether any of its values is not finite."""
    if isinstance(column, Varying):
        return np.diff(offsets_of(~np.isfinite(column.values))[row_offsets(column)[-1]]) > 0
    return ~np.isfinite(column).reshape(rows, -1).all(axis=1)


def _holds(stored: StoredRecords, name: str) -> bool:
    return any(spec.name == name for spec in stored.parser.specs.values())


def _short_scans(stored: StoredRecords) -> Iterator[tuple[int, Mismatch]]:
    specs = [spec for spec in stored.parser.specs.values() if is_image(spec)]
    for row, record in enumerate(stored.records if specs else ()):
        with contextlib.suppress(Mismatch):  # Then the record has a fault already.
            example = parse_proto(record)
            for spec in specs:
                if spec.is_sequence:
                    lists = example.feature_lists.feature_list[spec.name].feature
                else:
                    lists = [example.context.feature[spec.name]]
                images = (x for each in lists for x in values_of(each) if isinstance(x, bytes))
                if any(image_format(x) == "jpeg" and stops_early(x) for x in images):
                    problem = "is a JPEG that is cut off within, so its last rows decode as grey."
                    yield row, Mismatch("image", str(spec.name), problem).at(stored.place(row))
