"""A sample's members as the values that their specs ask for. Nothing is ever unpickled."""

import io
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.errors import Mismatch, missing
from input_gen.formats.images.folders import (
    IMAGE,
    SUFFIXES,
    as_encoded_image,
    require_whole_depth,
    upright,
)
from input_gen.formats.tar.members import TarSample
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, is_image, is_optional
from input_gen.specs.inference import schema_of_examples
from input_gen.specs.schema import Schema

KEY = "__key__"
"""The feature that holds a sample's name."""

_CLASS_IDS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_NO_PLAIN_INTEGER = re.compile(rb"\s*(-?0\d+|\+\d+|-?\d{20,})\s*")
_ARRAY_OF_TEXT = re.compile(rb"(?s)\x93NUMPY.{4,6}\{'descr': '[<>|][US]")
_APART = " The files of an example must follow each other, as `tar --sort=name` puts them."


def extensions_of(spec: FeatureSpec) -> list[str]:
    """`jpg;png` takes whichever is there, and `json/label` is a field of the member `json`."""
    return str(spec.name).partition("/")[0].lower().split(";")


def as_stored(spec: FeatureSpec) -> FeatureSpec:
    is_encoded = all(map(_is_image, extensions_of(spec)))
    if is_encoded:
        return as_encoded_image(spec)
    return spec


def described(samples: Sequence[TarSample]) -> Schema:
    """Images are RGB, class ids are integers, arrays are as saved, and all else is bytes."""
    specs = {}
    for extension in {name: None for each in samples for name in each.members}:
        if _is_image(extension):
            specs[extension] = IMAGE
        elif _kind(extension) == "npy":
            own = (x.members[extension] for x in samples if extension in x.members)
            specs |= schema_of_examples([{extension: _array(x, extension)} for x in own]).features
        else:
            is_number = _kind(extension) in _CLASS_IDS and not any(
                loses_digits(extension, each.members.get(extension)) for each in samples
            )
            specs[extension] = FeatureSpec((), dtypes.int64 if is_number else dtypes.string)
    return Schema(specs)


def loses_digits(extension: str, data: bytes | None) -> bool:
    """Whether it is an id that no integer can stand for, such as `007`."""
    return _kind(extension) == "id" and bool(_NO_PLAIN_INTEGER.fullmatch(data or b""))


def tells_its_spec(extension: str) -> bool:
    """Whether `described` needs such members read."""
    return _kind(extension) in ("npy", "id")


def value_of(sample: TarSample, spec: FeatureSpec, extensions: Sequence[str]) -> Any:
    """It is `None` if an optional one is absent. A bad one raises `Mismatch`."""
    name = str(spec.name)
    if name == KEY:
        return sample.key
    extension = next((x for x in extensions if x in sample.members), None)
    if extension is None:
        if is_optional(spec):
            return None
        fault = missing(name, sample.members)
        fault.problem += _APART
        raise fault
    data = sample.members[extension]
    fields = name.split("/")[1:]
    if _kind(extension) == "npy" and (spec.dtype != dtypes.string or _ARRAY_OF_TEXT.match(data)):
        return _array(data, name)
    if is_image(spec):
        return require_whole_depth(upright(data), spec)
    if spec.data_format == "raw":
        return _raw(data, spec)
    if spec.dtype == dtypes.string and not fields:
        return data
    return _parsed(data, fields, spec)


def _kind(extension: str) -> str:
    return extension.rpartition(".")[2]


def _is_image(extension: str) -> bool:
    return f".{_kind(extension)}" in SUFFIXES


def _array(data: bytes, name: str) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))
    except (ValueError, EOFError, MemoryError) as error:
        raise Mismatch("dtype", name, f"is no NumPy array of plain values: {error}") from None


def _raw(data: bytes, spec: FeatureSpec) -> np.ndarray:
    try:
        shape = [size or -1 for size in spec.shape]
        return np.frombuffer(data, spec.dtype.as_numpy_dtype).reshape(shape)
    except ValueError:
        problem = f"has {len(data):,} bytes, which are no {spec.dtype.name} of shape {spec.shape}."
        raise Mismatch("shape", str(spec.name), problem) from None


def _parsed(data: bytes, fields: Sequence[str], spec: FeatureSpec) -> Any:
    """A field of JSON; or numbers, as JSON or with blanks or commas between them."""
    try:
        text = data.decode("utf-8-sig").strip()
        if not (fields or text.startswith(("[", "{", "true", "false"))):
            words = text.replace(",", " ").split() if spec.shape else [text]
            numbers = [int(x) if x.lstrip("+-").isdigit() else float(x) for x in words]
            if spec.shape:
                return numbers
            return numbers[0]
        value = json.loads(text)
    except (ValueError, RecursionError):
        wanted = "JSON" if fields else f"{spec.dtype.name} as text"
        problem = f"holds {data[:40]!r}, which is not {wanted}. A string spec gives the bytes."
        raise Mismatch("dtype", str(spec.name), problem) from None
    for field in fields:
        value = _field_of(value, field, spec)
    return value


def _field_of(value: Any, field: str, spec: FeatureSpec, *, is_item: bool = False) -> Any:
    """Of a list of objects, it is the list of theirs."""
    if isinstance(value, list):
        return [_field_of(each, field, spec, is_item=True) for each in value]
    parent = value if isinstance(value, dict) else {}
    if parent.get(field) is not None:
        return parent[field]
    if is_item and spec.default not in (None, ()):
        return spec.default
    if is_item or not is_optional(spec):
        raise missing(str(spec.name), (key for key in parent if key != field))
    return None
