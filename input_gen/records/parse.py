"""Parses a vector of serialized records into a batch, with one parsing op for all features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.records import decode, fitting, padding
from input_gen.records.encode import LIST_DTYPES, list_kind, stored_values
from input_gen.records.graphs import require
from input_gen.specs.errors import SpecError
from input_gen.specs.feature_spec import FeatureSpec, default_value, filler, is_image, stored_shape
from input_gen.specs.fit import RandomResizedCrop
from input_gen.specs.schema import SHAPE, Columns, Specs

_Stored = tuple[bool, str]
"""A stored feature: whether it is a feature list, and its key."""
_NO_STEPS = r"\x12\x00"
_NO_VALUES = r"\x12(\x00|\x02[\x0a\x12\x1a]\x00|\x04[\x12\x1a]\x02\x0a\x00)"
"""A feature of no kind, with an empty list, or with an empty packed list, in protobuf's bytes."""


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
        parsed = self._parse(records)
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
                    records, values, sizes, spec, draws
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

    def _decode(
        self,
        records: tf.Tensor,
        lists: tf.RaggedTensor,
        sizes: tf.RaggedTensor | None,
        spec: FeatureSpec,
        draws: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        steps = lists.row_lengths() if spec.is_sequence else None
        if steps is not None:
            if spec.default is None:
                steps = require(~_is_absent(records, steps, spec), steps, "a list is missing")
            if sizes is not None:
                steps = require(tf.equal(sizes.row_lengths(), steps), steps, "unequal steps")
            lists, sizes = lists.values, None if sizes is None else sizes.values
            draws = None if draws is None else padding.repeat(draws, steps)

        may_be_empty = can_be_empty(spec)
        absent = tf.equal(lists.row_lengths(), 0)
        if may_be_empty and steps is None:
            absent = _is_absent(records, lists.row_lengths(), spec)
            if spec.default is None:
                lists = lists.with_values(require(~absent, lists.values, "a feature is missing"))
        if spec.default is not None and not (may_be_empty and steps is not None):
            lists, sizes = decode.with_default(lists, sizes, absent, spec)

        batch, shapes = decode.decode_lists(
            lists, sizes, spec, draws, convert_images=self.convert_images
        )
        if steps is not None:
            batch, shapes = padding.group_rows(batch, shapes, steps, filler(spec))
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


def _is_absent(records: tf.Tensor, lengths: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """Which records lack the key. The parser shows them just as it shows an empty list."""
    size = len(str(spec.name).encode())
    # A protobuf map entry is a tag, the key's length, the key, and then the value.
    key = ("\x0a" + chr(size) if size < 128 else "") + str(spec.name)
    value = _NO_STEPS if spec.is_sequence else _NO_VALUES
    pattern = r"\C*" + "".join(f"\\x{{{ord(char):x}}}" for char in key) + value + r"\C*"
    empty = tf.where(tf.equal(lengths, 0))
    present = tf.strings.regex_full_match(tf.gather(records, empty[:, 0]), pattern)
    return tf.tensor_scatter_nd_update(tf.zeros_like(lengths, tf.bool), empty, ~present)


def _check_readable(spec: FeatureSpec) -> None:
    if stored_shape(spec).count(None) > 1 and not (spec.shape_key or is_image(spec)):
        raise SpecError(
            f"Feature {spec.name!r} has several varying axes, whose sizes a list of values cannot "
            "tell. Set shape_key, or data_format if it is an encoded image."
        )
    if spec.dtype.is_complex and not spec.data_format:
        raise SpecError(f"Feature {spec.name!r} is complex, so it needs data_format='raw'.")
