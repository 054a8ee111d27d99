"""Settles a generator's schema from its options, its model, and what the data says of itself."""

from collections.abc import Callable, Sequence
from typing import Any

from input_gen.errors import NoSpecs, SpecError, listing
from input_gen.specs.feature_spec import FeatureSpec, padded_shape, set_options, shape_fits
from input_gen.specs.schema import (
    FEATURES,
    LABELS,
    Schema,
    flatten_pair,
    stored_name,
    with_storage_of,
)
from input_gen.specs.structure import flatten_specs, unflatten


def resolve_schema(
    feature_spec: Any,
    label_spec: Any,
    label_keys: str | Sequence[str] | None,
    describe_data: Callable[[], Schema],
    *,
    wants_labels: bool,
) -> Schema:
    """Given specs win, and `describe_data` is called only for what they leave open."""
    if feature_spec is not None and (label_spec is not None or not label_keys):
        schema = Schema(feature_spec, label_spec)
    elif feature_spec is None and label_spec is not None:
        schema = _with_other_features(label_spec, describe_data())
    elif feature_spec is None:
        schema = describe_data()
        if label_keys is not None:
            schema = schema.with_label_keys(label_keys, strict=wants_labels)
    else:
        assert label_keys
        schema = Schema(feature_spec).with_label_keys(label_keys, strict=False)
        if schema.labels is None and wants_labels:
            schema = Schema(feature_spec, _labels_from_the_data(label_keys, describe_data))
    if label_spec is not None and label_keys and wants_labels:
        named = schema.with_label_keys(label_keys, strict=False)
        if _label_names(named) != _label_names(schema):
            raise SpecError(
                f"label_keys is {label_keys!r}, but the label spec reads "
                f"{listing(_label_names(schema))}. Correct label_keys if the model was made for "
                "that label, or else set the spec's name to the stored key."
            )
    if wants_labels:
        return schema
    return Schema(schema.features)


def resolve_for_a_model(
    wanted: tuple[Any, Any],
    feature_spec: Any,
    label_spec: Any,
    label_keys: str | Sequence[str] | None,
    describe_data: Callable[[], Schema],
    *,
    wants_labels: bool,
) -> Schema:
    """The same, where a function stands between the data and a model with the `wanted` specs.

    The data is read as it describes itself, and the model says only which keys are labels. Data
    that does not describe itself is taken to hold what the model wants.
    """
    try:
        found = describe_data()
    except NoSpecs:
        specs = wanted[0], label_spec or wanted[1], label_keys
        return resolve_schema(*specs, describe_data, wants_labels=wants_labels)
    if not (label_spec or label_keys):
        labels = flatten_pair(None, wanted[1]).items()
        names = [spec.name or stored_name(path) for path, spec in labels]
        if set() < set(names) < {spec.name for spec in found.specs.values()}:
            label_keys = names[0] if isinstance(wanted[1], FeatureSpec) else names
    specs = feature_spec, label_spec, label_keys
    return resolve_schema(*specs, lambda: found, wants_labels=wants_labels)


def _labels_from_the_data(
    label_keys: str | Sequence[str], describe_data: Callable[[], Schema]
) -> Any:
    try:
        described = describe_data()
    except NoSpecs:
        raise SpecError(
            f"label_keys is {label_keys!r}, but feature_spec has no such key, and the data has no "
            "manifest that describes it. Add its spec to feature_spec, or set label_spec."
        ) from None
    return described.with_label_keys(label_keys).labels


def _label_names(schema: Schema) -> set[str]:
    return {str(s.name) for key, s in schema.specs.items() if schema.paths[key][0] == LABELS}


def _with_other_features(label_spec: Any, found: Schema) -> Schema:
    labels = Schema(FeatureSpec((), "bool"), label_spec)
    names = {spec.name for key, spec in labels.specs.items() if key != FEATURES}
    features = {
        found.paths[key][1:]: spec
        for key, spec in found.specs.items()
        if found.paths[key][0] != LABELS and spec.name not in names
    }
    if not features:
        raise SpecError("The data has no feature apart from the labels.")
    return Schema(unflatten(features), label_spec)


def stored_as(wanted: Any, own: Any) -> Any:
    """A model's specs, stored in the way that a generator's own specs say."""
    if wanted is None:
        return own
    stored = flatten_specs(own, "specs")

    def merge(spec: FeatureSpec, other: FeatureSpec | None) -> FeatureSpec:
        if other is None:
            return spec
        if other.dtype == spec.dtype and shape_fits(padded_shape(other), padded_shape(spec)):
            return other.replace(**{**set_options(spec), **set_options(other)})
        places = {
            "name": spec.name or other.name,
            "dataset_key": spec.dataset_key or other.dataset_key,
        }
        return with_storage_of(spec, other).replace(**places)

    leaves = flatten_specs(wanted, "specs").items()
    return unflatten({path: merge(spec, stored.get(path)) for path, spec in leaves})
