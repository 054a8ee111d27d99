"""Finds the faults of every example, those that decoding lets through included."""

import math
from collections.abc import Iterator

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.stacking import unstacked
from input_gen.engine.decoder import StoredDecoder
from input_gen.engine.images.headers import image_format
from input_gen.engine.images.jpegs import stops_early
from input_gen.engine.rows import Rows, in_pieces
from input_gen.engine.source import ReadOptions, Source
from input_gen.engine.steps.runner import Runner
from input_gen.errors import Mismatch
from input_gen.lazy import eagerly
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec, is_image

Faults = list[tuple[int, Mismatch]]
_PIECE_ROWS = 1024


def faults_by_block(source: Source, max_examples: int | None) -> Iterator[tuple[int, Faults]]:
    """Each block's size, and its faults with their rows."""
    left = max_examples or math.inf
    size = min(Runner(source).piece_rows, _PIECE_ROWS)

    def screened(rows: Rows) -> tuple[int, Faults]:
        return len(rows), _faults_of(source.decoder.stored, source.fetch(rows))

    with eagerly():
        blocks = source.scan(ReadOptions(size), lambda x: list(map(screened, in_pieces(x, size))))
        for count, faults in (each for block in blocks for each in block):
            yield int(min(count, left)), [each for each in faults if each[0] < left]
            left = left - count
            if left <= 0:
                return


def _faults_of(decoder: StoredDecoder, rows: Rows) -> Faults:
    stacks, faults = decoder.checked([rows])
    bad = {row for row, _ in faults}
    columns = unstacked(stacks, decoder.stack_specs)
    found = []
    for key, spec in decoder.schema.specs.items():
        if _must_be_finite(spec):
            counts = ops.value_counts(columns[key])
            are_finite = np.isfinite(ops.flat_values(columns[key]))
            found += [
                (row, key) for row in np.flatnonzero(ops.row_sums(~are_finite, counts)).tolist()
            ]
    for row, key in sorted(found):
        if row not in bad:
            problem = "holds NaN or infinity, which would spread to the weights. Replace it."
            fault = Mismatch("not finite", str(decoder.schema.specs[key].name), problem)
            faults.append(
                (int(row), decoder.placed([rows], row, decoder.column_number(key), fault))
            )

    short = {}
    for row, column, spec, image in decoder.encoded_images([rows]):
        if image_format(image) == "jpeg" and stops_early(image):
            problem = "is a JPEG that is cut off within, so its last rows decode as grey."
            short[row, column] = Mismatch("image", str(spec.name), problem)
    return faults + [(at[0], decoder.placed([rows], *at, x)) for at, x in short.items()]


def _must_be_finite(spec: FeatureSpec) -> bool:
    """Whether it is of floats, and neither its default nor its padding shows NaN to be meant."""
    if not spec.dtype.is_floating or is_image(spec):
        return False
    marks = (cast(x, dtypes.float64, "") for x in (spec.default, spec.pad_value) if x is not None)
    return all(np.isfinite(mark).all() for mark in marks)
