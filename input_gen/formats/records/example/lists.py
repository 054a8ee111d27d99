"""Holds stored lists of values to their specs, and gives their values in the specs' dtype."""

import math
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.columns.faults import Refuse
from input_gen.engine.columns.stacks import Stack, StackSpec, Values, is_scalar
from input_gen.engine.columns.strings import Strings
from input_gen.engine.columns.values import (
    take_ranges,
    with_default,
    with_scalar_defaults,
)
from input_gen.engine.columns.varying import Varying
from input_gen.engine.images.headers import image_format
from input_gen.errors import Mismatch
from input_gen.order.offsets import offsets_of
from input_gen.specs.casting import cast_numbers, out_of_range
from input_gen.specs.feature_spec import (
    FeatureSpec,
    can_be_empty,
    default_value,
    stored_shape,
    takes_default,
)
from input_gen.specs.values import beyond_limits, no_values, one_hot_hint, wrong_shape

MOST_ROOM_WHEN_EMPTY = 2**20
"""The most that the other sizes in a stored shape may multiply to, when one of them is 0."""


class Lists(NamedTuple):
    """A stored list for each *item*, which is a cell or a step of a sequence.

    Attributes:
        values: Numbers, or for each string its start in `data` and its length.
        firsts: Where each list begins among those.
        counts: Its length, or below 0 if there is no list.
    """

    data: np.ndarray
    values: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray


class Singles(NamedTuple):
    """The same where only one value is wanted: each list's first, which is blank if it has none."""

    values: Values
    counts: np.ndarray

    @classmethod
    def of_strings(cls, lists: Lists) -> "Singles":
        spans = np.zeros((len(lists.counts), 2), np.int64)
        spans[lists.counts > 0] = lists.values[lists.firsts[lists.counts > 0]]
        return cls(Strings(lists.data, *spans.T.copy()), lists.counts)


class ListDecoder:
    """Decodes the items of one stack. Those that it refuses take their default, or are blank."""

    def __init__(self, stack_spec: StackSpec) -> None:
        spec = stack_spec.spec
        self._stack_spec = stack_spec
        self._spec = spec
        self._dtype = spec.dtype
        self._shape = stored_shape(spec)
        self._fixed = np.array([size or -1 for size in self._shape], np.int64)
        self._unit = math.prod(filter(None, self._shape))
        self._is_raw = spec.data_format == "raw"
        self._can_be_empty = can_be_empty(spec)
        self._needs_values = not (self._can_be_empty or takes_default(spec))
        self._limits = None
        if spec.max_shape and not (spec.truncate or spec.fit):
            self._limits = np.array([size or 2**62 for size in spec.max_shape[spec.is_sequence :]])
        default = default_value(spec)
        self._default_shape = default.shape
        self._default = stack_spec.defaults[0]
        is_a_list = not (self._is_raw or is_scalar(spec))
        if is_a_list and default.dtype == np.float64:  # As if it were stored, and as in an export.
            self._default = self._default.astype(np.float32).astype(np.float64)

    def decode(self, lists: Lists | Singles, sizes: Lists | None, refuse: Refuse) -> Stack:
        """`sizes` are the lists under the specs' `shape_key`."""
        is_null = lists.counts < 0 if self._can_be_empty else lists.counts <= 0
        if self._needs_values:
            refuse(is_null, lambda _, spec: no_values(spec))
        if isinstance(lists, Singles) and not self._is_raw:
            return Stack(self._scalars(lists, is_null, refuse), is_null)
        is_blank = is_null.copy()

        def refuse_and_blank(is_bad: np.ndarray, describe: Any) -> None:
            is_bad = is_bad & ~is_blank
            refuse(is_bad, describe)
            is_blank[is_bad] = True

        if self._is_raw:
            lists = self._raw_lists(lists, refuse_and_blank)
        assert isinstance(lists, Lists)
        counts = lists.counts.astype(np.int64, copy=False)
        shapes = self._shapes(counts, sizes, refuse_and_blank)
        counts = np.where(is_blank, 0, counts)
        values = self._values(lists, counts, refuse)
        values, counts = with_default(values, counts, is_blank, self._default)
        if shapes is None:
            return Stack(values, is_null)
        shapes[is_blank] = self._default_shape
        if self._limits is not None:
            refuse(
                np.any(shapes > self._limits, axis=1),
                lambda item, spec: beyond_limits(shapes[item].tolist(), spec),
            )
        return Stack(Varying(values, shapes), is_null)

    def _scalars(self, singles: Singles, is_null: np.ndarray, refuse: Refuse) -> Values:
        values, counts = singles
        refuse(counts > 1, lambda item, spec: _wrong_count(counts[item], spec))
        if isinstance(values, np.ndarray):
            values = self._cast(values, None, refuse)
        return with_scalar_defaults(values, is_null, self._stack_spec)

    def _values(self, lists: Lists, counts: np.ndarray, refuse: Refuse) -> Values:
        dtype = self._stack_spec.dtype
        if self._is_raw:
            values = take_ranges(lists.data, lists.firsts, counts * dtype.itemsize)
            return self._cast(values if dtype.kind == "b" else values.view(dtype), counts, refuse)
        values = take_ranges(lists.values, lists.firsts, counts)
        if self._stack_spec.is_text:
            return Strings(lists.data, *values.T.copy())
        return self._cast(values, counts, refuse)

    def _cast(self, stored: np.ndarray, counts: np.ndarray | None, refuse: Refuse) -> np.ndarray:
        if stored.dtype == self._stack_spec.dtype:
            return stored
        values, is_lost = cast_numbers(stored, self._dtype)
        if is_lost.any():
            offsets = np.arange(len(stored) + 1) if counts is None else offsets_of(counts)

            def describe(item: int, spec: FeatureSpec) -> Mismatch:
                first = offsets[item] + is_lost[offsets[item] :].argmax()
                return out_of_range(stored[first].item(), spec.dtype, str(spec.name))

            refuse(np.diff(offsets_of(is_lost)[offsets]) > 0, describe)
        return values

    def _raw_lists(self, stored: Lists | Singles, refuse: Refuse) -> Lists:
        """Lists that begin at each item's bytes, and count the values that those make."""
        strings, counts = Singles.of_strings(stored) if isinstance(stored, Lists) else stored
        assert isinstance(strings, Strings)
        sizes = strings.lengths
        item_bytes = self._stack_spec.dtype.itemsize
        unit = self._unit * item_bytes

        def describe(item: int, spec: FeatureSpec) -> Mismatch:
            name = str(spec.name)
            first = strings.data[strings.starts[item] :][: sizes[item]].tobytes()
            if counts[item] > 1:
                problem = f"has {counts[item]} bytes values, but raw data must be one."
                return Mismatch("shape", name, problem)
            wanted = f"a multiple of {unit}" if None in self._shape else unit
            found = image_format(first)
            remedy = f"Set data_format={found!r}." if found else "Check its dtype and its shape."
            problem = f"has {len(first)} bytes, but {spec.dtype.name} of shape {spec.shape}"
            return Mismatch("shape", name, f"{problem} takes {wanted}. {remedy}")

        is_odd = sizes % unit != 0 if None in self._shape else sizes != unit
        refuse((counts > 1) | is_odd, describe)
        return Lists(strings.data, strings.data, strings.starts, sizes // item_bytes)

    def _shapes(self, counts: np.ndarray, sizes: Lists | None, refuse: Refuse) -> np.ndarray | None:
        """`[items, axes]`, if they vary."""
        varies = None in self._shape
        if sizes is not None:
            shapes = self._stored_shapes(counts, sizes, refuse)
            if varies:
                return shapes
            return None
        if self._shape == (None,):
            return counts[:, None].copy()
        is_odd = counts % self._unit != 0 if varies else counts != self._unit
        refuse(is_odd, lambda item, spec: _wrong_count(counts[item], spec))
        if not varies:
            return None
        return np.where(self._fixed < 0, counts[:, None] // self._unit, self._fixed)

    def _stored_shapes(self, counts: np.ndarray, sizes: Lists, refuse: Refuse) -> np.ndarray:
        rank = len(self._shape)
        shapes = sizes.values.take(sizes.firsts[:, None] + np.arange(rank), mode="clip")
        with np.errstate(over="ignore"):
            room = np.maximum(shapes, 1).prod(axis=1, dtype=float)
        # The bound on the room also rules out a product that overflows.
        is_sound = (sizes.counts == rank) & (room <= np.maximum(counts, MOST_ROOM_WHEN_EMPTY))
        is_sound &= np.where(self._fixed < 0, shapes >= 0, shapes == self._fixed).all(axis=1)
        is_sound &= shapes.prod(axis=1) == counts

        def describe(item: int, spec: FeatureSpec) -> Mismatch:
            name = str(spec.name)
            count = int(counts[item])
            own = tuple(sizes.values[sizes.firsts[item] :][: max(sizes.counts[item], 0)].tolist())
            if sizes.counts[item] < 0:
                problem = f"has no integers under its shape_key {spec.shape_key!r}."
                return Mismatch("missing", name, problem)
            if min(own, default=0) < 0 or math.prod(own) != count:
                problem = f"has {count} values, but {spec.shape_key!r} says {own}."
                return Mismatch("shape", name, problem)
            if math.prod(filter(None, own)) > max(count, MOST_ROOM_WHEN_EMPTY):
                limit = f"the limit of {MOST_ROOM_WHEN_EMPTY:,} places. Store a smaller shape."
                return Mismatch("shape", name, f"is empty, but has the shape {own}, beyond {limit}")
            return wrong_shape(own, spec)

        refuse(~is_sound, describe)
        return np.asarray(shapes)


def _wrong_count(count: int, spec: FeatureSpec) -> Mismatch:
    shape = stored_shape(spec)
    if None in shape:
        remedy = f"That takes a multiple of {math.prod(filter(None, shape))}."
    else:
        remedy = f"If lengths vary, use shape (None,).{one_hot_hint(spec)}"
    problem = f"has {count} values, but its spec has shape {spec.shape}. {remedy}"
    return Mismatch("shape", str(spec.name), problem)
