"""Says in words why a record does not match its specs. It accepts what `Parser` accepts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from input_gen.base.errors import Mismatch, SpecError, did_you_mean, missing
from input_gen.base.lazy import tf
from input_gen.columns.codec import check_image, image_format
from input_gen.formats.example.decode import MOST_ROOM_WHEN_EMPTY
from input_gen.formats.example.encode import list_kind
from input_gen.formats.example.parse import ANOTHER_PROTO, Parser, can_be_empty
from input_gen.formats.tfrecord.files import DAMAGE_MARK, DAMAGED
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import (
    DENSE,
    FeatureSpec,
    is_image,
    is_optional,
    stored_shape,
    takes_default,
)
from input_gen.specs.schema import Specs
from input_gen.specs.values import check_limits, check_shape, one_hot_hint

_HOLDS = {"bytes_list": "bytes", "int64_list": "integers", "float_list": "floats"}
_NO_EXAMPLE = "this is not a tf.Example or tf.SequenceExample."


def parse_proto(record: bytes) -> tf.train.SequenceExample:
    """Any record as a `SequenceExample`: an `Example` is one that has only a context."""
    if record == DAMAGE_MARK:
        raise Mismatch("damaged", "", DAMAGED)
    try:
        example = tf.train.SequenceExample.FromString(record)
    except (DecodeError, UnicodeDecodeError):
        raise Mismatch("damaged", "", _NO_EXAMPLE) from None
    if not (example.context.feature or example.feature_lists.feature_list):
        size = example.ByteSize()
        example.DiscardUnknownFields()
        if example.ByteSize() < size:
            raise Mismatch("damaged", "", f"{_NO_EXAMPLE} {ANOTHER_PROTO}")
    return example


def values_of(feature: tf.train.Feature) -> Sequence[Any]:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value if kind else ()


def has_empty_list(record: bytes, specs: Specs) -> bool:
    """Whether a record marks a missing value of one shape by an empty list."""
    try:
        stored = parse_proto(record).context.feature
    except Mismatch:
        return False
    features = (stored[s.name] for s in specs.values() if s.name in stored and not can_be_empty(s))
    return any(each.WhichOneof("kind") and not values_of(each) for each in features)


def likely_mistakes(records: Sequence[bytes], parser: Parser) -> Iterator[str]:
    """A sparse or ragged feature may always be absent, so a wrong name for it is no fault."""
    lists = [spec for spec in parser.parsed.values() if spec.layout != DENSE]
    keys: dict[bool, set[str]] = {False: set(), True: set()}
    for record in records if lists else ():
        with contextlib.suppress(Mismatch):
            example = parse_proto(record)
            keys[False].update(example.context.feature)
            keys[True].update(example.feature_lists.feature_list)
    unread = (keys[False] | keys[True]) - {spec.name for spec in parser.specs.values()}
    for spec in (spec for spec in lists if spec.name not in keys[spec.is_sequence]):
        if spec.name in keys[not spec.is_sequence]:
            raise SpecError(f"In the first records, {_misplaced(spec)}")
        if near := did_you_mean(spec.name, unread):
            yield f"The first records lack {spec.name!r}, so it is empty there.{near}"


def diagnose(record: bytes, parser: Parser) -> Iterator[Mismatch]:
    """Yields at most one fault for each feature."""
    if not parser.parsed and record != DAMAGE_MARK:
        return
    try:
        example = parse_proto(record)
    except Mismatch as fault:
        yield fault
        return
    for spec in parser.parsed.values():
        try:
            _check_feature(example, spec, parser.convert_images)
        except Mismatch as fault:
            yield fault


def _check_feature(example: tf.train.SequenceExample, spec: FeatureSpec, convert: bool) -> None:
    name, context = str(spec.name), example.context.feature
    lists = example.feature_lists.feature_list
    stored, other = (lists, context) if spec.is_sequence else (context, lists)
    if name not in stored:
        if is_optional(spec):
            return
        if name in other:
            raise _misplaced(spec)
        raise missing(name, [*context, *lists])
    sizes = stored.get(spec.shape_key or "")
    if not spec.is_sequence:
        check_item(stored[name], sizes, spec, convert)
        return
    steps = stored[name].feature
    check_limits((len(steps),), spec.max_shape or (), spec)
    shapes = sizes.feature if sizes is not None else ()
    if spec.shape_key and len(shapes) != len(steps):
        problem = f"has {len(steps)} steps, but {spec.shape_key!r} has {len(shapes)}."
        raise Mismatch("shape", name, problem)
    for index, step in enumerate(steps):
        try:
            check_item(step, shapes[index] if spec.shape_key else None, spec, convert)
        except Mismatch as fault:
            raise fault.at(f"step {index}") from None


def _misplaced(spec: FeatureSpec) -> Mismatch:
    """The fault of a key that is among the feature lists but should not be, or the reverse."""
    kind = "no feature list" if spec.is_sequence else "a feature list"
    return Mismatch(
        "missing", str(spec.name), f"is {kind}. Set is_sequence={not spec.is_sequence}."
    )


def check_item(feature: Any, sizes: Any, spec: FeatureSpec, convert: bool) -> None:
    name, kind, values = str(spec.name), feature.WhichOneof("kind"), values_of(feature)
    if kind not in (None, list_kind(spec)):
        wanted = f"data_format={spec.data_format!r}" if spec.data_format else spec.dtype.name
        problem = f"holds {_HOLDS[kind]}, but its spec says {wanted}. {_kind_remedy(kind, values)}"
        raise Mismatch("dtype", name, problem)
    if not values and not can_be_empty(spec):
        if not takes_default(spec):
            raise Mismatch(
                "missing", name, "has no values. If it may have none, give it a default."
            )
    elif is_image(spec):
        wanted_count = spec.shape[0] if len(spec.shape) == 4 else 1
        if wanted_count not in (None, len(values)):
            problem = f"has {len(values)} images, but its spec has shape {spec.shape}."
            raise Mismatch("shape", name, f"{problem} A list of images has a count axis first.")
        if wanted_count is None:
            check_limits((len(values),), (spec.max_shape or ())[spec.is_sequence :], spec)
        for image in values:
            check_image(image, spec, convert=convert)
    else:
        count = _raw_count(values, spec) if spec.data_format == "raw" else len(values)
        if not spec.data_format and spec.dtype != dtypes.string:
            cast(np.array(values), spec.dtype, name)
        check_shape(_shape_of(count, sizes, spec), spec)


def _kind_remedy(kind: str, values: Sequence[Any]) -> str:
    if kind != "bytes_list":
        dtype = "int64" if kind == "int64_list" else "float32"
        return f"Read it as {dtype}, with no data_format."
    if values and (found := image_format(values[0])):
        return f"It looks like an image: set data_format={found!r}."
    return "Use the dtype 'string', or data_format='raw' if the bytes are an array."


def _raw_count(values: Sequence[bytes], spec: FeatureSpec) -> int:
    name = str(spec.name)
    if len(values) != 1:
        raise Mismatch("shape", name, f"has {len(values)} bytes values, but raw data must be one.")
    shape, size = stored_shape(spec), len(values[0])
    unit = math.prod(filter(None, shape)) * spec.dtype.size
    if size % unit or (None not in shape and size != unit):
        expected = f"a multiple of {unit}" if None in shape else unit
        found = image_format(values[0])
        remedy = f"Set data_format={found!r}." if found else "Check its dtype and its shape."
        raise Mismatch(
            "shape",
            name,
            f"has {size} bytes, but {spec.dtype.name} of shape {spec.shape} "
            f"takes {expected}. {remedy}",
        )
    if spec.dtype == dtypes.bool:
        cast(np.frombuffer(values[0], np.uint8), dtypes.bool, name)
    return int(size // spec.dtype.size)


def _shape_of(count: int, sizes: Any, spec: FeatureSpec) -> tuple[int, ...]:
    name, shape = str(spec.name), stored_shape(spec)
    if spec.shape_key:
        if sizes is None or sizes.WhichOneof("kind") != "int64_list":
            raise Mismatch(
                "missing", name, f"has no integers under its shape_key {spec.shape_key!r}."
            )
        own = tuple(sizes.int64_list.value)
        if min(own, default=0) < 0 or math.prod(own) != count:
            raise Mismatch("shape", name, f"has {count} values, but {spec.shape_key!r} says {own}.")
        if math.prod(filter(None, own)) > max(count, MOST_ROOM_WHEN_EMPTY):
            limit = f"the limit of {MOST_ROOM_WHEN_EMPTY:,} places. Store a smaller shape."
            raise Mismatch("shape", name, f"is empty, but has the shape {own}, beyond {limit}")
        return own
    unit = math.prod(filter(None, shape))
    if count % unit or (None not in shape and count != unit):
        problem = f"has {count} values, but its spec has shape {spec.shape}."
        if None in shape:
            raise Mismatch("shape", name, f"{problem} That takes a multiple of {unit}.")
        raise Mismatch(
            "shape", name, f"{problem} If lengths vary, use shape (None,).{one_hot_hint(spec)}"
        )
    return tuple(size or count // unit for size in shape)
