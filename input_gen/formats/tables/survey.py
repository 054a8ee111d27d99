"""Looks at a table's columns with no specs, and finds the specs that read them."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from input_gen.base.errors import DataError, Mismatch, listing
from input_gen.base.fingerprints import spread
from input_gen.columns.codec import decode_image, image_format
from input_gen.formats.tables.fields import as_written
from input_gen.formats.tables.nested import Nested, as_mask, is_vector, nulls_in, shape_and_values
from input_gen.formats.tables.numbers import AMBIGUOUS, Flaw, Spelling
from input_gen.formats.tables.table import Cells, Table, plain
from input_gen.formats.tables.values import Values, as_values, dtype_for, is_binary, is_text
from input_gen.specs.feature_spec import FeatureSpec

_PARTS_SAMPLED, _SAMPLE_BYTES = 16, 2**25
_ROWS_AT_A_TIME = 4096
_EXACT_IN_A_FLOAT = 2**53
_SHARE_OF_TYPOS = 0.05
_log = logging.getLogger("input_gen")


class ColumnSurvey:
    """What is seen of one column. It tries the narrowest dtype first, and widens it as it must.

    Attributes:
        dtypes: Those that can still hold every value, the narrowest first.
        lengths: For each depth of lists, the least and the greatest length.
        images: The format, shape and bytes a value of each kind of image in it.
    """

    def __init__(self, table: Table, name: str, kinds: list[pa.DataType], is_text: bool) -> None:
        self.name, self._table = name, table
        self.rows = self.null_rows = self.null_items = self.values = 0
        self.lengths: list[tuple[float, float]] = []
        self.images: set[tuple[str, tuple[int, ...], int]] = set()
        self.doubt: str | None = None
        self._is_plain, self._is_large = False, False
        shapes, values = zip(*map(shape_and_values, kinds), strict=True)
        self._is_vector = any(map(is_vector, values))
        self._axes = max(shapes, key=len)
        self._splits = False
        known = [pa.float64() if is_vector(x) else x for x in values if not pa.types.is_null(x)]
        self.dtypes = [tf.bool, tf.int64, tf.float64, tf.string] if is_text else _dtypes_for(known)
        self._is_typed = not is_text

    def add(self, cells: Cells) -> Values | None:
        """Returns the values in the narrowest dtype so far."""
        self.rows += len(cells.ids)
        if (column := cells.columns.get(self.name)) is None:
            self.null_rows += len(cells.ids)
            return None
        column = self._as_written(column)
        while not (found := self._try(column, cells)):
            is_lost = self.dtypes[0] == tf.bool and not self._is_typed
            must_be_text = self.values and (is_lost or self._is_large)
            self.dtypes = self.dtypes[-1:] if must_be_text else self.dtypes[1:]
        self.values += int(np.count_nonzero(~found.is_null))
        nulls = [*(level.is_null for level in column.levels), found.is_null]
        self.null_rows += int(nulls[0].sum()) - len(cells.faults)
        self.null_items += sum(int(each.sum()) for each in nulls[1:])
        self.rows -= len(cells.faults)
        self.lengths += [(math.inf, 0)] * (len(column.levels) - len(self.lengths))
        for depth, (lengths, is_null) in enumerate(column.levels):
            if len(real := lengths[~is_null]):
                least, most = self.lengths[depth]
                self.lengths[depth] = min(least, int(real.min())), max(most, int(real.max()))
        if is_binary(column.values.type):
            self._add_images(column.values)
        return found

    def spec(self, *, is_whole: bool, may_be_null: bool) -> FeatureSpec:
        """With `is_whole`, every row has been seen, so lists that are alike get a fixed shape."""
        dtype = self.dtypes[0] if self.values or self._is_typed else tf.string
        shape = [*self._axes, *[None] * (len(self.lengths) - len(self._axes))]
        for depth, (least, most) in enumerate(self.lengths):
            is_vector = self._is_vector and depth == len(shape) - 1
            if least == most > 0 and (is_vector or (is_whole and dtype.is_floating)):
                shape[depth] = int(most)
        spec = FeatureSpec(tuple(shape), dtype)
        if self.images and len(shape) <= 1:
            formats, shapes, sizes = (set(each) for each in zip(*self.images, strict=True))
            heights, widths, channels = (set(each) for each in zip(*shapes, strict=True))
            height, width = (min(x) if len(x) == 1 else None for x in (heights, widths))
            spec = FeatureSpec(
                (*shape, height, width, 4 if 2 in channels else max(channels)),
                {(1,): tf.uint8, (2,): tf.uint16}.get(tuple(sizes), tf.float32),
                data_format=max(formats),  # A PNG spec takes JPEG too.
            )
        zero = () if None in shape else b"" if spec.dtype == tf.string else 0
        return spec.replace(default=zero) if may_be_null else spec

    @property
    def has_nulls(self) -> bool:
        return bool(self.null_rows or self.null_items)

    def _as_written(self, column: Nested) -> Nested:
        options, texts = self._table.options, column.values
        if options.list_separator and is_text(texts.type) and not self._splits:
            has_separator = pc.match_substring(texts.cast(pa.string()), options.list_separator)
            self._splits = bool(as_mask(has_separator).any())
        return as_written(column, self.name, options, splits=self._splits)

    def _try(self, column: Nested, cells: Cells) -> Values | None:
        dtype, texts = self.dtypes[0], column.values
        is_spelt = is_text(texts.type) and len(self.dtypes) > 1
        if is_spelt and not self._is_typed and dtype in (tf.bool, tf.int64):
            # Whoever writes 1 means a number, and whoever writes 1.0 may go on with 1.5.
            unlike = r"^([^tTfF]|.{0,3}$)" if dtype == tf.bool else r"^[^.,]*[.,][^.,]*$"
            if as_mask(pc.match_substring_regex(texts, unlike)).any():
                return None
        found = as_values(texts, dtype, None, Spelling(self.name in cells.decimal_commas, True))
        if found.flaws and len(self.dtypes) > 1:
            if dtype == tf.float64 and is_spelt:
                self._note(found, column, cells)
            return None
        if dtype == tf.int64:
            self._is_large |= bool((np.abs(found.data) > _EXACT_IN_A_FLOAT).any())
        return found

    def _note(self, found: Values, column: Nested, cells: Cells) -> None:
        """Tells why a column that is nearly all numbers is text."""

        def described(flaw: Flaw) -> str:
            row = column.rows_of(flaw.items[:1], len(column.levels))[0]
            text = column.values[int(flaw.items[0])].as_py()
            fault = Mismatch(flaw.kind, self.name, f"holds {text!r:.60}, {flaw.problem}")
            return str(fault.at(self._table.place(int(cells.ids[row]))))

        kinds = {flaw.kind: flaw for flaw in found.flaws}
        if kinds.keys() == {AMBIGUOUS}:
            raise DataError(f"{described(kinds[AMBIGUOUS])} If it is text, give it a spec.")
        numbers = self.values + int(np.count_nonzero(~found.is_null))
        words = sum(len(flaw.items) for flaw in found.flaws)
        if "digits" not in kinds and (words <= _SHARE_OF_TYPOS * numbers or words == 1 < numbers):
            self.doubt = f"{described(found.flaws[0])} So the whole column is read as text."

    def _add_images(self, values: pa.Array) -> None:
        for scalar in () if self._is_plain else values.filter(~nulls_in(values)):
            if kind := image_format(data := scalar.as_py()):
                try:
                    pixels = decode_image(data, self.name)
                except Mismatch:
                    continue  # Reading tells where the damaged one is.
                self.images.add((kind, pixels.shape, pixels.itemsize))
            elif not self.images:
                self._is_plain = True
                return


_Survey = TypeVar("_Survey", bound=ColumnSurvey)


def survey(
    table: Table,
    max_rows: int | None,
    *,
    only: Iterable[str] | None = None,
    make: Callable[[Table, str, list[pa.DataType], bool], _Survey],
    note: Callable[[Cells], object] = lambda _: None,
) -> dict[str, _Survey]:
    """Looks at all rows, or at some from the beginnings of parts that are spread over the table.

    Args:
        only: The columns to look at. By default, all that a tensor can hold.
        note: Is shown all the cells.
    """
    stored: dict[str, tuple[str, list[pa.DataType]]] = {}
    for file in table.described_files():
        own = table.columns_of(file)
        are_distinct = len(set(map(plain, own))) == len(own)
        for name, kind in own.items():
            stored.setdefault(plain(name) if are_distinct else name, (name, []))[1].append(kind)
    surveys = {
        name: make(table, name, kinds, table.is_text)
        for name, kinds in stored.values()
        if all(dtype_for(x) is not None or is_vector(x) for _, x in map(shape_and_values, kinds))
    }
    if left_out := {name for name, _ in stored.values()} - surveys.keys() if only is None else ():
        _log.warning("The columns %s are left out, as no dtype holds them.", listing(left_out))
    for key in (key for key in table.partitions if plain(key) not in stored):
        surveys[key] = make(table, key, [pa.string()], True)
    if only is not None:
        starts = tuple(plain(name) + "/" for name in only)
        surveys = {k: x for k, x in surveys.items() if (plain(k) + "/").startswith(starts)}
    for cells in _sample(table, dict.fromkeys(surveys), max_rows):
        note(cells)
        for each in surveys.values():
            each.add(cells)
    for each in surveys.values():
        if each.doubt:
            _log.warning("%s", each.doubt)
    return surveys


def _sample(table: Table, wanted: Mapping[str, None], max_rows: int | None) -> Iterator[Cells]:
    if max_rows is None:
        for part in range(len(table.parts)):
            yield from table.cells_of(part, wanted, _ROWS_AT_A_TIME)
        return
    parts = spread(len(table.parts), min(_PARTS_SAMPLED, max_rows))
    for part in parts:
        rows, size = max_rows // len(parts), _SAMPLE_BYTES // len(parts)
        for cells in table.cells_of(part, wanted, min(table.rows_within(size, part, wanted), rows)):
            yield cells
            rows, size = rows - len(cells.ids), size - cells.nbytes
            if min(rows, size) <= 0:
                break


def _dtypes_for(kinds: list[pa.DataType]) -> list[tf.DType]:
    """For a column that has these types in the several files."""
    found = set(map(dtype_for, kinds)) or {tf.string}
    if tf.string in found:
        return [tf.string]
    if len(found) > 1 and any(x.is_floating for x in found if x):
        return [tf.float64, tf.string]
    widest = tf.uint64 if tf.uint64 in found else tf.int64 if len(found) > 1 else found.pop()
    are_times = any(map(pa.types.is_temporal, kinds))
    return [widest, *[tf.float64] * (widest == tf.int64 and not are_times), tf.string]
