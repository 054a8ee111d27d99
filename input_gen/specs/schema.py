"""A feature spec and a label spec together, flattened for the pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from input_gen.errors import SpecError, unknown
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    is_image,
    is_mask,
    padded_shape,
)
from input_gen.specs.fit import MaskOf
from input_gen.specs.structure import Path, SpecStructure, flatten, flatten_specs, unflatten

Specs = Mapping[str, FeatureSpec]
"""Specs by column key, each with its `name` filled in."""
Columns = dict[str, Any]
"""Values by column key. The key followed by `BOX` has a fit's windows, by `NULL` the rows that
took the default, and by `SHAPE` a batch's unpadded shapes."""

SHAPE = "#shape"
BOX = "#box"
NULL = "#is_null"
_BOX_SPEC = FeatureSpec((4,), "float32")
_NULL_SPEC = FeatureSpec((), "bool")
FEATURES = "features"
LABELS = "labels"
_BARE_NAMES = {FEATURES: "features", LABELS: "label"}


def stored_name(path: Path) -> str:
    """The default stored key for a path that starts with `FEATURES` or `LABELS`."""
    return "/".join(path[1:]) or _BARE_NAMES[path[0]]


def beside(path: Path, suffix: str) -> Path:
    return (*path[:-1], f"{path[-1]}_{suffix}")


def image_of(mask: FeatureSpec, specs: Specs) -> str | None:
    """The column whose window a mask takes, if it is among these."""
    assert isinstance(mask.fit, MaskOf)
    by_path = (key for key in specs if (key.partition("/")[2] or key) == mask.fit.key)
    by_name = (key for key, spec in specs.items() if spec.name == mask.fit.key)
    return next(by_path, None) or next(by_name, None)


def flatten_pair(features: Any, labels: Any) -> dict[Path, Any]:
    return flatten({FEATURES: features, LABELS: labels})


def unflatten_pair(leaves: Mapping[Path, Any]) -> tuple[Any, Any]:
    pair = unflatten(leaves) or {}
    return pair.get(FEATURES), pair.get(LABELS)


class Schema:
    """Maps between users' nested structures and the flat columns that the stages pass on."""

    def __init__(self, features: SpecStructure | None, labels: SpecStructure | None = None):
        if not flatten_specs(features, "feature_spec"):
            raise SpecError("There must be at least one feature that is not a label.")
        self.features: Any = features
        self.labels: Any = labels if flatten_specs(labels, "label_spec") else None
        self.paths: dict[str, Path] = {}
        self.specs: dict[str, FeatureSpec] = {}
        leaves = flatten_pair(features, labels)
        for path, spec in leaves.items():
            key = "/".join(path)
            if key in self.specs:
                raise SpecError(f"Two specs have the path {stored_name(path)!r}. Rename one.")
            for kind in (suffix[1:] for suffix in kept_beside(spec)):
                if len(path) == 1 or beside(path, kind) in leaves:
                    raise SpecError(
                        f"keep_{kind.removeprefix('is_')} on {stored_name(path)!r} adds a key next "
                        f"to it, so it must be in a dict that has no {beside(path, kind)[-1]!r}."
                    )
            self.paths[key] = path
            self.specs[key] = spec if spec.name else spec.replace(name=stored_name(path))

    @classmethod
    def from_leaves(cls, leaves: Mapping[Path, FeatureSpec]) -> Schema:
        return cls(*unflatten_pair(leaves))

    def map(self, change: Callable[[str, FeatureSpec], FeatureSpec]) -> Schema:
        return self.from_leaves({self.paths[k]: change(k, s) for k, s in self.specs.items()})

    def with_label_keys(self, label_keys: str | Sequence[str], *, strict: bool = True) -> Schema:
        """Makes exactly these keys the labels: a dict of them, or one tensor for a string."""
        wanted = [label_keys] if isinstance(label_keys, str) else list(label_keys)
        leaves: dict[Path, FeatureSpec] = {}
        unmatched = set(wanted)
        known = set()
        for key, spec in self.specs.items():
            side, *rest = self.paths[key]
            inner = tuple(rest) or (_BARE_NAMES[side],)
            names = {str(spec.name), *("/".join(inner[: n + 1]) for n in range(len(inner)))}
            known |= names
            if names.isdisjoint(wanted):
                leaves[(FEATURES, *inner)] = spec
            else:
                unmatched -= names
                is_bare = label_keys in (spec.name, "/".join(inner))
                leaves[(LABELS,) if is_bare else (LABELS, *inner)] = spec
        if unmatched and strict:
            raise SpecError(unknown("label key", min(unmatched), known))
        return self.from_leaves(leaves)

    def column_keys(self) -> list[str]:
        """The columns that decoding gives."""
        return [
            *self.specs,
            *(k + x for k, spec in self.specs.items() for x in decoded_beside(spec)),
        ]

    def with_every_masks_image(self) -> Schema:
        """Itself, unless a `MaskOf` names no image."""
        images = {k: x for k, x in self.specs.items() if len(x.shape) > 2 and not is_mask(x)}
        for spec in filter(is_mask, self.specs.values()):
            if not image_of(spec, images):
                names = (stored_name(self.paths[key]) for key in images)
                raise SpecError(
                    f"The fit of {spec.name!r}: {unknown('image', spec.fit.key, names)}"  # type: ignore[union-attr]
                )
        return self

    def nest(self, columns: Columns) -> tuple[Any, Any]:
        """`(features, labels)` in the users' structure. `labels` is `None` if there are none."""
        leaves = {}
        for key, path in self.paths.items():
            leaves[path] = columns[key]
            for suffix in kept_beside(self.specs[key]):
                leaves[beside(path, suffix[1:])] = columns[key + suffix]
        pair = unflatten(leaves)
        return pair[FEATURES], pair.get(LABELS)

    def require_given_by(self, other: Schema, origin: str) -> None:
        """The same check for batches by another schema, which needs no tensors."""
        given = {other.paths[key]: spec for key, spec in other.specs.items()}
        for key, spec in other.specs.items():
            given |= {beside(other.paths[key], x[1:]): own for x, own in kept_beside(spec).items()}
        for key, spec in self.specs.items():
            path = self.paths[key]
            for own in (path, *(beside(path, suffix[1:]) for suffix in kept_beside(spec))):
                if own not in given:
                    raise not_given(own, given, origin)
            found = padded_shape(given[path])
            wanted = padded_shape(spec)
            pairs = zip(found, wanted, strict=False)
            fits = len(found) == len(wanted) and all(None in x or x[0] == x[1] for x in pairs)
            if given[path].dtype != spec.dtype or given[path].layout != spec.layout or not fits:
                raise SpecError(
                    f"{origin} gives {stored_name(path)!r} as {given[path]}, but its spec asks for "
                    f"{spec.layout} batches of {spec.dtype.name} of shape {(None, *wanted)}."
                )


def with_storage_of(spec: FeatureSpec, stored: FeatureSpec | None) -> FeatureSpec:
    """Fills in how `spec` is stored from what the data says of itself, where `spec` is silent."""
    if stored is None:
        return spec
    data_format = spec.data_format or stored.data_format
    if spec.dtype == dtypes.string and spec.data_format != WHOLE_RECORD:
        data_format = None  # The bytes are wanted as they are.
    if data_format == "raw" == stored.data_format and spec.dtype != stored.dtype:
        raise SpecError(
            f"Feature {spec.name!r} is stored as raw {stored.dtype.name}, but its spec says "
            f"{spec.dtype.name}. Read it as {stored.dtype.name} and cast it in preprocess_fn."
        )
    if not is_image(stored) and is_rearranged(spec, stored):
        raise SpecError(
            f"Feature {spec.name!r} is stored in the shape {stored.shape}, but its spec says "
            f"{spec.shape}. Read it as it is stored, and transpose or reshape it in preprocess_fn."
        )
    same_axes = len(spec.shape) == len(stored.shape) and data_format == stored.data_format
    try:
        return spec.replace(
            data_format=data_format,
            shape_key=spec.shape_key or (stored.shape_key if same_axes else None),
        )
    except SpecError as error:
        raise SpecError(f"Feature {spec.name!r} is stored as {stored}. {error}") from None


def is_rearranged(spec: FeatureSpec, other: FeatureSpec) -> bool:
    """Whether two specs lay the same number of values out on different grids."""
    own, others = ([size or 0 for size in x.shape if size != 1] for x in (spec, other))
    are_grids = min(len(own), len(others)) > 1 and not (spec.fit or other.fit)
    return are_grids and own != others and math.prod(own) == math.prod(others) > 0


def decoded_beside(spec: FeatureSpec) -> dict[str, FeatureSpec]:
    """The specs of what decoding gives next to this feature, by the suffix of their columns."""
    return ({BOX: _BOX_SPEC} if spec.keep_box else {}) | (
        {NULL: _NULL_SPEC} if spec.keep_null else {}
    )


def kept_beside(spec: FeatureSpec) -> dict[str, FeatureSpec]:
    """The same for a batch."""
    kept = decoded_beside(spec)
    if spec.keep_shape:
        kept[SHAPE] = FeatureSpec((len(padded_shape(spec)) or None,), "int64")
    return kept


def not_given(path: Path, given: Iterable[Path], origin: str) -> SpecError:
    there = ", ".join(repr(stored_name(each)) for each in given if each[0] == path[0]) or "none"
    return SpecError(f"{origin} gives no {stored_name(path)!r} among its {path[0]}, only: {there}.")
