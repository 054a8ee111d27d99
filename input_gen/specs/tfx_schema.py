"""Reads specs from a TFX schema, the `Schema` message of TensorFlow Metadata."""

import io
from collections.abc import Iterator
from typing import Any

from google.protobuf import message, text_format

from input_gen.errors import SpecError
from input_gen.io.storage import read_small_file, read_text
from input_gen.lazy import import_extra
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import RAGGED, SPARSE, FeatureSpec

_DTYPES = {"BYTES": dtypes.string, "INT": dtypes.int64, "FLOAT": dtypes.float32}
_STAGES_WITHOUT_DATA = (
    "PLANNED",
    "ALPHA",
    "DEPRECATED",
    "DEBUG_ONLY",
    "DISABLED",
    "VALIDATION_DERIVED",
)
_FEATURE_LISTS = "##SEQUENCE##"


def read_tfx_schema(path: str) -> dict[str, FeatureSpec]:
    """A feature that has a `shape` is dense, and any other is sparse, as in TFX's own readers."""
    protos = import_extra("tensorflow_metadata.proto.v0.schema_pb2", "tfx")
    schema = protos.Schema()
    try:
        if path.lower().endswith(".pb"):
            schema.ParseFromString(read_small_file(path))
        else:
            lines = io.StringIO(read_text(path), newline=None)
            text_format.ParseLines(lines, schema, allow_unknown_field=True)
    except (text_format.ParseError, message.DecodeError, RecursionError) as error:
        raise SpecError(f"{path} is not a TFX schema: {error!s:.200}") from None
    specs: dict[str, FeatureSpec] = {}
    for feature, is_sequence in _features(schema):
        stage = protos.LifecycleStage.Name(feature.lifecycle_stage)
        if feature.deprecated or stage in _STAGES_WITHOUT_DATA:
            continue
        try:
            if not feature.name or feature.name in specs:
                raise SpecError("Each feature needs a name of its own.")
            dtype = _DTYPES.get(protos.FeatureType.Name(feature.type))
            specs[feature.name] = _spec_of(feature, dtype, schema, is_sequence=is_sequence)
        except SpecError as error:
            raise SpecError(f"{path}, feature {feature.name!r}: {error}") from None
    if not specs:
        raise SpecError(f"{path} describes no feature. Is it a TFX schema?")
    return specs


def _features(schema: Any) -> Iterator[tuple[Any, bool]]:
    for feature in schema.feature:
        if feature.name == _FEATURE_LISTS:
            yield from ((each, True) for each in feature.struct_domain.feature)
        else:
            yield feature, False


def _spec_of(
    feature: Any, dtype: dtypes.DType | None, schema: Any, *, is_sequence: bool
) -> FeatureSpec:
    if dtype is None:
        raise SpecError("Its type must be BYTES, INT or FLOAT.")
    if is_sequence:
        return FeatureSpec((None,), dtype, is_sequence=True, layout=RAGGED)
    sizes = [axis.size for axis in feature.shape.dim]
    presence = feature.presence
    may_be_absent = presence.HasField("min_fraction") and presence.min_fraction < 1
    if feature.HasField("shape") and min(sizes, default=1) > 0 and not may_be_absent:
        return FeatureSpec(tuple(sizes), dtype)
    is_ragged = getattr(schema, "represent_variable_length_as_ragged", False)
    return FeatureSpec((None,), dtype, layout=RAGGED if is_ragged else SPARSE)
