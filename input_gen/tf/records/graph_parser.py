"""The graph's own parser, for exports and wherever else there is no Python."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.columns.varying import Varying
from input_gen.engine.images.resizing import DRAWS
from input_gen.formats.records.example.encode import LIST_DTYPES, list_kind, stored_values
from input_gen.formats.records.example.messages import ANOTHER_PROTO
from input_gen.formats.records.example.parser import RecordParser
from input_gen.formats.records.example.parsing import AS_USUAL, Parsing
from input_gen.formats.records.tfrecord.files import DAMAGE_MARK
from input_gen.lazy import tf
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    can_be_empty,
    default_value,
    has_default_for_empty_bytes,
    has_random_fit,
    is_image,
    is_mask,
    is_optional,
    takes_default,
)
from input_gen.specs.schema import BOX, NULL, Columns, Specs, image_of
from input_gen.tf.columns.collate import within_limits
from input_gen.tf.columns.varying import Column, grouped
from input_gen.tf.graphs import require
from input_gen.tf.images.fitting import Decoding
from input_gen.tf.records import decode
from input_gen.tf.records.presence import absent_keys

_Stored = tuple[bool, str]
"""A stored feature: whether it is a feature list, and its key."""


def draws_for(specs: Specs, examples: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor | None:
    """The numbers for one box for each example, so that its frames and masks stay aligned."""
    if seed is None or not any(map(has_random_fit, specs.values())):
        return None
    return tf.random.stateless_uniform([examples, DRAWS], seed)


class Parser:
    """Reads `Example`s or `SequenceExample`s by their specs.

    Args:
        specs: What to read.
        dense_defaults: Whether to fill in defaults the quick way, which refuses empty lists.
    """

    def __init__(
        self, specs: Specs, parsing: Parsing = AS_USUAL, *, dense_defaults: bool = False
    ) -> None:
        self.specs = {key: spec for key, spec in specs.items() if key not in parsing.foreign}
        self.parsed = {key: s for key, s in self.specs.items() if s.data_format != WHOLE_RECORD}
        RecordParser(self.specs)  # It refuses the specs that no record can meet.
        self._parsing = parsing
        self._dense_defaults = dense_defaults

    def __call__(
        self,
        records: tf.Tensor,
        seed: tf.Tensor | None = None,
        windows: Columns | None = None,
    ) -> Columns:
        """The columns, with no padding.

        Args:
            seed: Without one, crops are the centre.
            windows: By the key of each mask whose image is in other records, that image's windows.
        """
        columns = {
            key: require(tf.not_equal(records, DAMAGE_MARK), records, "a file is damaged")
            for key in self.specs.keys() - self.parsed.keys()
        }
        columns |= self._parsing.decode_foreign(records)
        if not self.parsed:
            return columns
        if all(map(is_optional, self.parsed.values())):
            # Any other message would parse as an Example with no features, and so be all defaults.
            is_example = tf.strings.regex_full_match(tf.strings.substr(records, 0, 1), "[\n\x12]?")
            records = require(is_example, records, f"a record is no Example. {ANOTHER_PROTO}")
        parsed = self._parse(records)
        absent = self._find_absent(records, parsed)
        draws = draws_for(self.specs, tf.size(records), seed)
        how = Decoding(draws, self._parsing.convert_images)
        lists = {}
        for key, spec in self.parsed.items():
            stored = spec.is_sequence, str(spec.name)
            if isinstance(parsed[stored], tf.Tensor):
                columns[key] = decode.decode_fixed(parsed[stored], spec)
            else:
                sizes = parsed[spec.is_sequence, spec.shape_key] if spec.shape_key else None
                lists[key] = Lists(parsed[stored], sizes, absent.get(stored))
        return columns | decode_features(lists, self.parsed, how, windows)

    @functools.cached_property
    def _requests(self) -> dict[_Stored, Any]:
        requests: dict[_Stored, Any] = {}
        for spec in self.parsed.values():
            stored = (spec.is_sequence, str(spec.name))
            dtype = LIST_DTYPES[list_kind(spec)]
            as_dense = is_dense(spec) and (spec.default is None or self._dense_defaults)
            if as_dense and stored not in requests:
                requests[stored] = _dense_request(spec, dtype)
            else:
                requests[stored] = _ragged_request(dtype)
            if spec.shape_key:
                requests[spec.is_sequence, spec.shape_key] = _ragged_request(tf.int64)
        return requests

    def _parse(self, records: tf.Tensor) -> Mapping[_Stored, Any]:
        context, lists = (
            {
                name: request
                for (is_list, name), request in self._requests.items()
                if is_list == side
            }
            for side in (False, True)
        )
        if lists:
            context, lists, _ = tf.io.parse_sequence_example(records, context, lists)
        else:
            context = tf.io.parse_example(records, context)
        return {(False, k): v for k, v in context.items()} | {
            (True, k): v for k, v in lists.items()
        }

    def _find_absent(
        self, records: tf.Tensor, parsed: Mapping[_Stored, Any]
    ) -> dict[_Stored, tf.Tensor]:
        """Which records lack a key, for the keys where that differs from having an empty list."""
        found = {}
        for side in (False, True):
            lengths = {
                str(spec.name): parsed[side, str(spec.name)].row_lengths()
                for spec in self.parsed.values()
                if spec.is_sequence == side and _tells_absent_from_empty(spec)
            }
            if lengths:
                by_key = absent_keys(records, lengths, in_lists=side)
                found.update({(side, key): rows for key, rows in by_key.items()})
        return found


def _ragged_request(dtype: Any) -> Any:
    return tf.io.RaggedFeature(tf.as_dtype(dtype), row_splits_dtype=tf.int64, validate=False)


def _dense_request(spec: FeatureSpec, dtype: Any) -> Any:
    shape: Any = () if spec.data_format else spec.shape
    default = None
    if spec.default is not None:
        values = stored_values(default_value(spec), spec)[0]
        default = np.array(values, dtype.as_numpy_dtype).reshape(shape)
    return tf.io.FixedLenFeature(shape, tf.as_dtype(dtype), default)


class Lists(NamedTuple):
    """A feature as it is stored: its values, its shapes if it has a key for those, and its gaps."""

    values: tf.RaggedTensor
    sizes: tf.RaggedTensor | None
    lacks_key: Any


def decode_features(
    stored: Mapping[str, Lists], specs: Specs, how: Decoding, given: Columns | None = None
) -> Columns:
    """The columns of these features, and their boxes. `given` has some masks' windows."""
    stored = {key: _without_empty_images(lists, specs[key]) for key, lists in stored.items()}

    @functools.cache
    def windows(key: str) -> tf.Tensor:
        own = image_of(specs[key], specs) if is_mask(specs[key]) else key
        if given and key in given:
            return given[key]
        if own is None or not specs[own].fit:
            return decode.whole_windows(stored[key].values.nrows())
        return decode.windows_of(*stored[own][:2], specs[own], how)

    columns = {}
    for key, lists in stored.items():
        spec = specs[key]
        own = how._replace(windows=windows(key)) if is_mask(spec) else how
        columns[key] = _decode_feature(*lists, spec, own)
        if spec.keep_box:
            columns[key + BOX] = windows(key)
        if spec.keep_null:
            is_empty = tf.equal(lists.values.row_lengths(), 0)
            columns[key + NULL] = lists.lacks_key if can_be_empty(spec) else is_empty
    return columns


def _without_empty_images(lists: Lists, spec: FeatureSpec) -> Lists:
    if not has_default_for_empty_bytes(spec):
        return lists
    is_kept = tf.strings.length(lists.values) > 0
    return lists._replace(values=tf.ragged.boolean_mask(lists.values, is_kept))


def _decode_feature(
    lists: tf.RaggedTensor,
    sizes: tf.RaggedTensor | None,
    lacks_key: Any,
    spec: FeatureSpec,
    how: Decoding,
) -> Column:
    """One feature's column from its stored lists, with the default where there are none."""
    is_single = not (spec.shape or spec.is_sequence or spec.data_format or spec.shape_key)
    if is_single and takes_default(spec):
        return decode.decode_single(lists, spec)
    steps = lists.row_lengths() if spec.is_sequence else None
    if steps is not None:
        if not is_optional(spec):
            steps = require(~lacks_key, steps, "a list is missing")
        if sizes is not None:
            steps = require(tf.equal(sizes.row_lengths(), steps), steps, "unequal steps")
        lists = lists.values
        sizes = None if sizes is None else sizes.values
        how = how.for_items(steps)

    if not can_be_empty(spec):
        if takes_default(spec):
            lists, sizes = decode.with_default(lists, sizes, tf.equal(lists.row_lengths(), 0), spec)
    elif steps is None and _tells_absent_from_empty(spec):
        if is_optional(spec):
            lists, sizes = decode.with_default(lists, sizes, lacks_key, spec)
        else:
            lists = lists.with_values(require(~lacks_key, lists.values, "a feature is missing"))

    column = decode.decode_lists(lists, sizes, spec, how)
    if steps is not None:
        column = grouped(column, steps)
    if isinstance(column, Varying):
        return within_limits(column, spec)
    return column


def _tells_absent_from_empty(spec: FeatureSpec) -> bool:
    """Whether a record without the key means something else than one with an empty list."""
    if spec.is_sequence:
        return not is_optional(spec)
    is_empty_anyway = is_optional(spec) and not (spec.shape_key or default_value(spec).size)
    return can_be_empty(spec) and (spec.keep_null or not is_empty_anyway)


def has_dense_defaults(specs: Specs) -> bool:
    return any(is_dense(spec) and spec.default is not None for spec in specs.values())


def is_dense(spec: FeatureSpec) -> bool:
    """Whether the parsing op's quick, dense output can serve a spec."""
    is_plain = not (spec.is_sequence or spec.shape_key or spec.fit or is_image(spec))
    return is_plain and None not in spec.shape and not spec.keep_null
