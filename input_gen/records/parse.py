"""Parses a vector of serialized records into a batch, with one parsing op for all features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.records import decode, fitting, padding
from input_gen.records.encode import LIST_DTYPES, list_kind, stored_values
from input_gen.records.graphs import require
from input_gen.records.presence import absent_keys
from input_gen.specs.errors import SpecError
from input_gen.specs.feature_spec import FeatureSpec, default_value, filler, is_image, stored_shape
from input_gen.specs.fit import RandomResizedCrop
from input_gen.specs.schema import SHAPE, Columns, Specs

_Stored = tuple[bool, str]
"""A stored feature: whether it is a feature list, and its key."""
ANOTHER_PROTO = "It seems to be another protocol buffer. Decode such records in a generator."


def has_random_fit(specs: Specs) -> bool:
    return any(isinstance(spec.fit, RandomResizedCrop) for spec in specs.values())


class Parser:
    """Reads `Example`s or `SequenceExample`s by their specs.

    Args:
        specs: What to read.
        convert_images: Whether images may lose channels or depth to meet their specs.
        dense_defaults: Whether to fill in defaults the quick way, which refuses empty lists.
    """

    def __init__(
        self, specs: Specs, *, convert_images: bool = False, dense_defaults: bool = False
    ) -> None:
        self.specs, self.convert_images = specs, convert_images
        self._requests: dict[_Stored, Any] = {}
        for spec in specs.values():
            _check_readable(spec)
            as_dense = is_dense(spec) and (spec.default is None or dense_defaults)
            self._request(spec, str(spec.name), LIST_DTYPES[list_kind(spec)], as_dense)
            if spec.shape_key:
                self._request(spec, spec.shape_key, tf.int64, as_dense=False)

    def __call__(self, records: tf.Tensor, seed: tf.Tensor | None = None) -> Columns:
        """The batch, with every column's shapes. Random fits need `seed`, and centre without it."""
        if all(spec.default is not None for spec in self.specs.values()):
            # Any other message would parse as an Example with no features, and so be all defaults.
            is_example = tf.strings.regex_full_match(tf.strings.substr(records, 0, 1), "[\n\x12]?")
            records = require(is_example, records, f"a record is no Example. {ANOTHER_PROTO}")
        parsed = self._parse(records)
        absent = self._find_absent(records, parsed)
        draws = None
        if seed is not None and has_random_fit(self.specs):
            # One box for each example, so that its frames and masks stay aligned.
            draws = tf.random.stateless_uniform([tf.size(records), fitting.DRAWS], seed)
        columns = {}
        for key, spec in self.specs.items():
            values = parsed[spec.is_sequence, str(spec.name)]
            if isinstance(values, tf.Tensor):
                columns[key] = decode.decode_fixed(values, spec)
                if spec.keep_shape:
                    columns[key + SHAPE] = decode.fixed_shapes(values, spec)
            else:
                sizes = parsed[spec.is_sequence, spec.shape_key] if spec.shape_key else None
                columns[key], columns[key + SHAPE] = self._decode(
                    values, sizes, absent.get((spec.is_sequence, str(spec.name))), spec, draws
                )
        return columns

    def _request(self, spec: FeatureSpec, name: str, dtype: tf.DType, as_dense: bool) -> None:
        earlier = self._requests.get((spec.is_sequence, name))
        if earlier is not None and earlier.dtype != dtype:
            raise SpecError(f"Two specs read {name!r} as {earlier.dtype.name} and as {dtype.name}.")
        if not as_dense or earlier is not None:
            request = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64, validate=False)
        else:
            shape: Any = () if spec.data_format else spec.shape
            default = None
            if spec.default is not None:
                values = stored_values(default_value(spec), spec)[0]
                default = np.array(values, dtype.as_numpy_dtype).reshape(shape)
            request = tf.io.FixedLenFeature(shape, dtype, default)
        self._requests[spec.is_sequence, name] = request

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
                for spec in self.specs.values()
                if spec.is_sequence == side
                and (spec.default is None if side else can_be_empty(spec))
            }
            if lengths:
                by_key = absent_keys(records, lengths, in_lists=side)
                found.update({(side, key): rows for key, rows in by_key.items()})
        return found

    def _decode(
        self,
        lists: tf.RaggedTensor,
        sizes: tf.RaggedTensor | None,
        lacks_key: Any,
        spec: FeatureSpec,
        draws: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        steps = lists.row_lengths() if spec.is_sequence else None
        if steps is not None:
            if spec.default is None:
                steps = require(~lacks_key, steps, "a list is missing")
            if sizes is not None:
                steps = require(tf.equal(sizes.row_lengths(), steps), steps, "unequal steps")
            lists, sizes = lists.values, None if sizes is None else sizes.values
            draws = None if draws is None else padding.repeat(draws, steps)

        may_be_empty = can_be_empty(spec)
        absent = tf.equal(lists.row_lengths(), 0)
        if may_be_empty and steps is None:
            absent = lacks_key
            if spec.default is None:
                lists = lists.with_values(require(~absent, lists.values, "a feature is missing"))
        if spec.default is not None and not (may_be_empty and steps is not None):
            lists, sizes = decode.with_default(lists, sizes, absent, spec)

        batch, shapes = decode.decode_lists(
            lists, sizes, spec, draws, convert_images=self.convert_images
        )
        if steps is not None:
            batch, shapes = padding.group_rows(batch, shapes, steps, spec)
        if spec.max_shape:
            batch, shapes = padding.limit(
                batch, shapes, spec.max_shape, spec.truncate, filler(spec)
            )
        return batch, shapes


def can_be_empty(spec: FeatureSpec) -> bool:
    """Whether an empty stored list is a value of this spec, and not the lack of one."""
    if is_image(spec):
        return len(spec.shape) == 4 and spec.shape[0] is None
    return spec.data_format is None and None in stored_shape(spec)


def has_dense_defaults(specs: Specs) -> bool:
    return any(is_dense(spec) and spec.default is not None for spec in specs.values())


def is_dense(spec: FeatureSpec) -> bool:
    """Whether the parsing op's quick, dense output can serve a spec."""
    is_plain = not (spec.is_sequence or spec.shape_key or spec.fit or is_image(spec))
    return is_plain and None not in spec.shape


def _check_readable(spec: FeatureSpec) -> None:
    if stored_shape(spec).count(None) > 1 and not (spec.shape_key or is_image(spec)):
        raise SpecError(
            f"Feature {spec.name!r} has several varying axes, whose sizes a list of values cannot "
            "tell. Set shape_key, or data_format if it is an encoded image."
        )
    if spec.dtype.is_complex and not spec.data_format:
        raise SpecError(f"Feature {spec.name!r} is complex, so it needs data_format='raw'.")
