"""Tensor2Robot's specs and models. They are taken by their attributes, so it is not imported."""

from collections.abc import Mapping
from typing import Any

from input_gen.errors import SpecError
from input_gen.modes import EVAL, PREDICT, TRAIN
from input_gen.specs.feature_spec import FeatureSpec


def is_extended_spec(given: Any) -> bool:
    return hasattr(given, "varlen_default_value")


def spec_of_extended(given: Any) -> FeatureSpec:
    """A variable length is padded or clipped to the spec's first axis, as its parser does."""
    shape = tuple(given.shape.as_list())
    options = {
        "name": given.name,
        "is_sequence": bool(given.is_sequence),
        "dataset_key": given.dataset_key or None,
        "data_format": given.data_format and given.data_format.lower(),
    }
    if given.varlen_default_value is None:
        return FeatureSpec(shape, given.dtype, **options)
    options |= {"max_shape": shape, "truncate": True, "pad_value": given.varlen_default_value}
    return FeatureSpec((None, *shape[1:]), given.dtype, default=(), **options)


def by_flat_key(structure: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested mappings and named tuples, by keys such as `state/image`."""
    if hasattr(structure, "_asdict") and not is_extended_spec(structure):
        structure = structure._asdict()
    if not isinstance(structure, Mapping):
        return {} if structure is None else {prefix.removesuffix("/"): structure}
    parts = (by_flat_key(each, f"{prefix}{key}/") for key, each in structure.items())
    return {key: leaf for part in parts for key, leaf in part.items()}


class Preprocessing:
    """What `for_model` needs of a model, from the preprocessor of one of Tensor2Robot's."""

    def __init__(self, preprocessor: Any) -> None:
        self._preprocessor = preprocessor
        self.feature_spec = _specs_in(preprocessor.get_in_feature_specification, EVAL, PREDICT)
        self.label_spec = _specs_in(preprocessor.get_in_label_specification, EVAL)

    def preprocess(self, features: Any, labels: Any, mode: str) -> tuple[Any, Any]:
        features, labels = self._preprocessor.preprocess(features, labels, mode)
        return by_flat_key(features), by_flat_key(labels) or None


def _specs_in(specification: Any, *other_modes: str) -> dict[str, FeatureSpec] | None:
    def of_mode(mode: str) -> dict[str, FeatureSpec]:
        leaves = by_flat_key(specification(mode))
        return {key: spec_of_extended(each) for key, each in leaves.items()}

    specs = of_mode(TRAIN)
    for mode in other_modes:
        if of_mode(mode) != specs:
            raise SpecError(
                f"This model's {specification.__name__} gives other specs for {mode} than for "
                f"{TRAIN}, but a generator has one set. Make a generator for each mode, with "
                "specs_from of that mode's specs."
            )
    return specs or None
