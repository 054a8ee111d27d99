"""Spec files: a spec structure as versioned JSON."""

import dataclasses
from typing import Any

import gin
import numpy as np

from input_gen.errors import SpecError, unknown
from input_gen.io.storage import PathLike, as_path, read_document, write_document
from input_gen.specs import dtypes
from input_gen.specs.data_info import read_data_info
from input_gen.specs.feature_spec import FeatureSpec, require_shallow, set_options
from input_gen.specs.fit import MaskOf, RandomResizedCrop, Resize, options_of
from input_gen.specs.structure import MOST_LEVELS, SpecStructure, flatten_specs, unflatten

_VERSION = 1
_FITS = {fit.__name__: fit for fit in (Resize, RandomResizedCrop, MaskOf)}
_FIELDS = ("path", *(field.name for field in dataclasses.fields(FeatureSpec)))
_CONSTANTS = ("default", "pad_value")


def save_specs(specs: SpecStructure, path: PathLike) -> None:
    """Writes a `FeatureSpec`, or nested dicts of them, to a JSON file that `load_specs` reads."""
    if not flatten_specs(specs, "specs"):
        raise SpecError("There are no specs to save.")
    write_document(path, "specs", _VERSION, {"specs": to_json(specs)})


@gin.register(module="input_gen")
def load_specs(path: PathLike) -> Any:
    """Reads specs from a file.

    Args:
        path: A JSON file that `save_specs` wrote. A path that ends in `.csv` or `.tsv` is read as a
            `data_info.csv` table of features instead.

    Returns:
        A `FeatureSpec`, or nested dicts of them.
    """
    path = as_path(path)
    if path.lower().endswith((".csv", ".tsv")):
        return read_data_info(path)
    return from_json(read_document(path, "specs", _VERSION).get("specs"), path)


def to_json(specs: "SpecStructure | None") -> list[dict[str, Any]]:
    entries = []
    for path, spec in flatten_specs(specs, "specs").items():
        entry = {"path": path, "shape": spec.shape, "dtype": spec.dtype.name, **set_options(spec)}
        if spec.fit:
            entry["fit"] = {"kind": type(spec.fit).__name__, **options_of(spec.fit)}
        entry.update({key: _to_plain(entry[key]) for key in _CONSTANTS if key in entry})
        entries.append(entry)
    return entries


def from_json(entries: Any, origin: str) -> Any:
    if not isinstance(entries, list):
        raise SpecError(f'{origin} needs a list under "specs".')
    leaves = {}
    for number, entry in enumerate(entries, 1):
        try:
            path, spec = _from_entry(dict(entry))
            if any(path[:size] in leaves for size in range(len(path) + 1)):
                raise SpecError(f"The path {list(path)} is already taken.")
            leaves[path] = spec
        except KeyError as error:
            raise SpecError(f"{origin}, spec {number}: the field {error} is missing.") from None
        except (TypeError, ValueError) as error:
            raise SpecError(f"{origin}, spec {number}: {error}") from None
    return unflatten(leaves)


def _from_entry(entry: dict[str, Any]) -> tuple[tuple[str, ...], FeatureSpec]:
    for field in entry.keys() - _FIELDS:
        raise SpecError(unknown("field", field, _FIELDS))
    path = entry.pop("path")
    if entry.get("fit"):
        options = dict(entry["fit"])
        kind = options.pop("kind")
        if kind not in _FITS:
            raise SpecError(unknown("fit", kind, _FITS))
        entry["fit"] = _FITS[kind](**options)
    dtype = FeatureSpec((), entry["dtype"]).dtype
    for key in entry.keys() & _CONSTANTS:
        require_shallow(key, entry[key])
        entry[key] = _from_plain(entry[key], dtype)
    path = (path,) if isinstance(path, str) else tuple(path)
    if len(path) > MOST_LEVELS:
        raise SpecError(f"Dicts may nest {MOST_LEVELS} deep, but the path has {len(path)} levels.")
    return path, FeatureSpec(**entry)


def _to_plain(value: Any) -> Any:
    """JSON has no bytes, complex numbers, infinity or NaN, so those are written as strings."""
    if isinstance(value, tuple):
        return [_to_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, complex) or not np.isfinite(float(value)):
        return repr(value)
    return value


def _from_plain(value: Any, dtype: dtypes.DType) -> Any:
    if isinstance(value, list):
        return [_from_plain(item, dtype) for item in value]
    if not isinstance(value, str):
        return value
    if dtype == dtypes.string:
        return value.encode(errors="surrogateescape")
    if dtype.is_complex:
        return complex(value)
    return float(value)
