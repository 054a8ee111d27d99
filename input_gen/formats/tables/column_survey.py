"""What is seen of one column of a table, and the spec that reads it."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import (
    as_mask,
    is_binary,
    is_text,
    nulls_in,
    shape_and_values,
    time_unit_of,
)
from input_gen.engine.images.codec import decode_image
from input_gen.engine.images.headers import image_format
from input_gen.errors import DataError, Mismatch
from input_gen.formats.tables import sampling, times
from input_gen.formats.tables.fields import as_written
from input_gen.formats.tables.nested import Flattened, is_vector
from input_gen.formats.tables.numbers import AMBIGUOUS, DECORATED, Flaw, Spelling, matches
from input_gen.formats.tables.table import Cells, Table, plain
from input_gen.formats.tables.values import EXACT_IN_A_FLOAT, Values, as_values, dtype_for
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import DAY, MICROSECOND, FeatureSpec

_SHARE_OF_TYPOS = 0.05
_CELLS_THAT_SHOW_TIMES = 16
_TEXT = " If it is text, set dtypes={{{0!r}: 'string'}}."
_TEXT_OR_NUMBERS = " Set dtypes={{{0!r}: 'float64'}} to read numbers, or 'string' to keep the text."


class ColumnSurvey:
    """What is seen of one column. It tries the narrowest dtype first, and widens it as it must.

    Attributes:
        dtypes: Those that can still hold every value, the narrowest first.
        lengths: For each depth of lists, the least and the greatest length.
        images: The format, shape and bytes a value of each kind of image in it.
        is_guess: Whether the user has left its dtype open.
        time_unit: That of its dates or times, if it holds those.
    """

    def __init__(self, table: Table, name: str, kinds: list[pa.DataType]) -> None:
        """A partition has no `kinds`."""
        is_text = table.is_text or not kinds
        is_partition = not kinds
        kinds = kinds or [pa.string()]
        self.name = name
        self._table = table
        self.rows = self.null_rows = self.null_items = self.values = 0
        self.lengths: list[tuple[float, float]] = []
        self.images: set[tuple[str, tuple[int, ...], int]] = set()
        self.doubt: str | None = None
        self._is_plain = self._is_large = self._has_points = self._has_other_than_zero = False
        shapes, values = zip(*map(shape_and_values, kinds), strict=True)
        self._is_vector = any(map(is_vector, values))
        self._axes = max(shapes, key=len)
        self._splits = False
        known = [pa.float64() if is_vector(x) else x for x in values if not pa.types.is_null(x)]
        self.dtypes = (
            [dtypes.bool, dtypes.int64, dtypes.float64, dtypes.string]
            if is_text
            else _dtypes_for(known)
        )
        self._is_typed = not is_text
        self._is_untyped = is_text or not known
        units = set(map(time_unit_of, known))
        self.time_unit = None if None in units else max(filter(None, units), default=None)
        self._may_spell_times = table.spells_times and not is_partition
        # pandas makes floats of whole numbers if some are null, and its JSON and CSV keep that.
        self._may_be_whole = self.dtypes[0] == dtypes.float64 and not (
            self._axes or self._is_vector
        )
        self._may_be_whole &= not table.has_schema or table.is_from_pandas()
        if self._may_be_whole:
            self.dtypes = [dtypes.int64, *self.dtypes]
            self._has_points = True
        given = {plain(key): spec for key, spec in table.options.dtypes}.get(plain(name))
        self.is_guess = given is None
        if given:
            self.dtypes = [given.dtype]
            self.time_unit = given.time_unit or self.time_unit

    def add(self, cells: Cells) -> Values | None:
        """Returns the values in the narrowest dtype so far."""
        self.rows += len(cells.ids)
        column = cells.columns.get(self.name)
        if column is None:
            self.null_rows += len(cells.ids)
            return None
        column = self._as_written(column)
        if self._may_spell_times and not self.values and is_text(column.values.type):
            self._look_for_times(column, cells)
        while not (found := self._try(column, cells)):
            is_lost = (self.dtypes[0] == dtypes.bool and not self._is_typed) or self.time_unit
            must_be_text = self.values and (is_lost or self._is_large)
            self.dtypes = self.dtypes[-1:] if must_be_text else self.dtypes[1:]
            self.time_unit = None
        self.values += int(np.count_nonzero(~found.is_null))
        nulls = [*(level.is_null for level in column.levels), found.is_null]
        self.null_rows += int(nulls[0].sum()) - len(cells.faults)
        self.null_items += sum(int(each.sum()) for each in nulls[1:])
        self.rows -= len(cells.faults)
        self.lengths += [(math.inf, 0)] * (len(column.levels) - len(self.lengths))
        for depth, (lengths, is_null) in enumerate(column.levels):
            real = lengths[~is_null]
            if len(real):
                least, most = self.lengths[depth]
                self.lengths[depth] = min(least, int(real.min())), max(most, int(real.max()))
        if is_binary(column.values.type):
            self._add_images(column.values)
        return found

    def spec(self, *, is_whole: bool, may_be_null: bool) -> FeatureSpec:
        """With `is_whole`, every row has been seen, so lists that are alike get a fixed shape."""
        dtype = dtypes.string if self.is_empty else self.dtypes[0]
        if (
            dtype == dtypes.int64
            and self._has_points
            and self.is_guess
            and not self._seem_to_be_ids()
        ):
            dtype = dtypes.float64
        shape = [*self._axes, *[None] * (len(self.lengths) - len(self._axes))]
        for depth, (least, most) in enumerate(self.lengths):
            is_vector = self._is_vector and depth == len(shape) - 1
            if least == most > 0 and (is_vector or (is_whole and dtype.is_floating)):
                shape[depth] = int(most)
        unit = None if dtype == dtypes.string else self.time_unit
        spec = FeatureSpec(tuple(shape), dtype, time_unit=unit)
        if self.images and len(shape) <= 1:
            formats, shapes, sizes = (set(each) for each in zip(*self.images, strict=True))
            heights, widths, channels = (set(each) for each in zip(*shapes, strict=True))
            height, width = (min(x) if len(x) == 1 else None for x in (heights, widths))
            spec = FeatureSpec(
                (*shape, height, width, 4 if 2 in channels else max(channels)),
                {(1,): dtypes.uint8, (2,): dtypes.uint16}.get(tuple(sizes), dtypes.float32),
                data_format=max(formats),  # A PNG spec takes JPEG too.
            )
        zero = () if None in shape else b"" if spec.dtype == dtypes.string else 0
        if may_be_null:
            return spec.replace(default=zero)
        return spec

    @property
    def has_nulls(self) -> bool:
        return bool(self.null_rows or self.null_items)

    @property
    def is_empty(self) -> bool:
        """Whether nothing tells its dtype."""
        return self.is_guess and self._is_untyped and not self.values

    def _seem_to_be_ids(self) -> bool:
        """For whole numbers that are written as floats. Zeros alone say nothing of later rows."""
        if self._is_typed and self._table.has_schema:
            return self._has_other_than_zero and bool(self.null_rows) and not self._is_large
        return self._has_other_than_zero

    def _look_for_times(self, column: Flattened, cells: Cells) -> None:
        first = column.values.drop_null()[:_CELLS_THAT_SHOW_TIMES]
        written = times.Written(first)
        if self.is_guess and written.has_short_years:
            raise DataError(self._described(times.short_year_flaw(column.values), column, cells))
        if written.is_time.any() and (self.is_guess or self.dtypes != [dtypes.string]):
            self.time_unit = self.time_unit or sampling.time_unit(self._table, self.name)
            if self.is_guess:
                self.dtypes = [dtypes.int64, dtypes.string]

    def _as_written(self, column: Flattened) -> Flattened:
        options = self._table.options
        texts = column.values
        if options.list_separator and is_text(texts.type) and not self._splits:
            has_separator = pc.match_substring(texts.cast(pa.string()), options.list_separator)
            self._splits = bool(as_mask(has_separator).any())
        return as_written(column, self.name, options, splits=self._splits)

    def _try(self, column: Flattened, cells: Cells) -> Values | None:
        dtype = self.dtypes[0]
        texts = column.values
        is_spelt = is_text(texts.type) and len(self.dtypes) > 1
        spelling = Spelling(self.name in cells.decimal_commas, self.is_guess, self.time_unit)
        if self.time_unit and is_text(texts.type) and dtype != dtypes.string:
            found = self._as_times(texts, spelling)
        elif is_spelt and not self._is_typed and not self._is_spelt_as(dtype, column):
            return None
        else:
            found = as_values(texts, dtype, None, spelling)
        if found.flaws and len(self.dtypes) > 1:
            if (dtype == dtypes.float64 or self.time_unit) and is_spelt:
                self._note(found, column, cells)
            return None
        if dtype == dtypes.float64 and is_spelt and self.is_guess:
            self._refuse_doubtful_commas(found, column, cells)
        if dtype == dtypes.int64:
            self._is_large |= bool((np.abs(found.data) > EXACT_IN_A_FLOAT).any())
            self._has_other_than_zero |= bool(found.data.any())
        return found

    def _refuse_doubtful_commas(self, found: Values, column: Flattened, cells: Cells) -> None:
        """`1,2` may be two tags. It is a decimal only in a file whose cells something else parts.

        Even there, `1,1` beside `1,10` is no way to write numbers.
        """
        rows = np.flatnonzero(matches(column.values, r" *\d+,\d+ *"))
        if not len(rows):
            return
        spellings = pc.count_distinct(pc.utf8_trim_whitespace(column.values.take(rows))).as_py()
        if cells.is_comma_separated or spellings > len(np.unique(found.data[rows])):
            flaw = Flaw(rows, AMBIGUOUS, "whose comma may part decimals, or the items of a list.")
            raise DataError(
                self._described(flaw, column, cells) + _TEXT_OR_NUMBERS.format(self.name)
            )

    def _is_spelt_as(self, dtype: dtypes.DType, column: Flattened) -> bool:
        """Whoever writes 1 means no bool. pandas writes an id as 17.0, but never as 17.00."""
        if dtype == dtypes.bool:
            return not matches(column.values, r"(?s)[^tTfF].*|.{0,3}").any()
        if dtype != dtypes.int64:
            return True
        has_point = matches(column.values, r"[^.,]*[.,][^.,]*")
        self._has_points |= bool(has_point.any())
        is_like_an_id = matches(column.values, r".*[.,]0") & (not column.levels)
        return not (has_point & ~is_like_an_id).any()

    def _as_times(self, texts: pa.Array, spelling: Spelling) -> Values:
        stamps, flaws = times.parse(texts, lambda: sampling.is_day_first(self._table, self.name))
        found = as_values(stamps, self.dtypes[0], None, spelling)
        if found.flaws and self.time_unit == DAY and self.is_guess:
            self.time_unit = MICROSECOND
            return self._as_times(texts, spelling._replace(time_unit=MICROSECOND))
        return found._replace(flaws=[*flaws, *found.flaws])

    def _note(self, found: Values, column: Flattened, cells: Cells) -> None:
        """Refuses cells that may be numbers or text. Tells of a typo that makes a column text."""
        kinds = {flaw.kind: flaw for flaw in found.flaws}
        numbers = self.values + int(np.count_nonzero(~found.is_null))
        if kinds.keys() <= {AMBIGUOUS, DECORATED}:
            flaw = found.flaws[0]
            if numbers or matches(column.values.take(flaw.items), r".*\d.*").any():
                remedy = _TEXT_OR_NUMBERS if flaw.kind == DECORATED else _TEXT
                raise DataError(self._described(flaw, column, cells) + remedy.format(self.name))
        words = sum(len(flaw.items) for flaw in found.flaws)
        if "digits" not in kinds and (words <= _SHARE_OF_TYPOS * numbers or words == 1 < numbers):
            cause = self._described(found.flaws[0], column, cells)
            self.doubt = f"{cause} So the whole column is read as text, unless dtypes names it."

    def _described(self, flaw: Flaw, column: Flattened, cells: Cells) -> str:
        row = column.rows_of(flaw.items[:1], len(column.levels))[0]
        text = column.values[int(flaw.items[0])].as_py()
        fault = Mismatch(flaw.kind, self.name, f"holds {text!r:.60}, {flaw.problem}")
        return str(fault.at(self._table.place(int(cells.ids[row]))))

    def _add_images(self, values: pa.Array) -> None:
        for scalar in () if self._is_plain else values.filter(~nulls_in(values)):
            kind = image_format(data := scalar.as_py())
            if kind:
                try:
                    pixels = decode_image(data, self.name)
                except Mismatch:
                    continue  # Reading tells where the damaged one is.
                self.images.add((kind, pixels.shape, pixels.itemsize))
            elif not self.images:
                self._is_plain = True
                return


def _dtypes_for(kinds: list[pa.DataType]) -> list[dtypes.DType]:
    """For a column that has these types in the several files."""
    found = set(map(dtype_for, kinds)) or {dtypes.string}
    if dtypes.string in found:
        return [dtypes.string]
    if len(found) > 1 and any(x.is_floating for x in found if x):
        return [dtypes.float64, dtypes.string]
    widest: Any = dtypes.int64
    if dtypes.uint64 in found:
        widest = dtypes.uint64
    elif len(found) == 1:
        widest = found.pop()
    are_times = any(map(pa.types.is_temporal, kinds))
    if widest == dtypes.int64 and not are_times:
        return [widest, dtypes.float64, dtypes.string]
    return [widest, dtypes.string]
