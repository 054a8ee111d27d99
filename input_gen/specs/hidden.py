"""Hidden features travel with an example, though no function of the user's sees them.

They are read as features under a key of their own, so that every backend can read them.
"""

from collections.abc import Mapping
from typing import Any

from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import FEATURES, Schema

PASSED = "passed through"
"""Those that `predict` copies into its results."""
UNSEEN = " unseen"
"""Those that only transforms need, such as a `Split`'s key."""

Hidden = Mapping[str, Mapping[str, Any]]
"""Specs or values by name, under `PASSED` and `UNSEEN`."""

IDENTITY = " identity"
"""The unseen feature that tells apart the examples that were made of one stored row."""
IDENTITY_KEY = f"{FEATURES}/{UNSEEN}/{IDENTITY}"

BARE = " bare"
"""Beside hidden ones, this key holds features that are one tensor and not a dict."""


def with_hidden(features: Any, hidden: Hidden) -> Any:
    groups = {group: dict(own) for group, own in hidden.items() if own}  # AutoGraph has no `:=`.
    if not groups:
        return features
    if isinstance(features, FeatureSpec):
        features = features.replace(name=features.name or FEATURES)
    return {**(features if isinstance(features, Mapping) else {BARE: features}), **groups}


def without_hidden(features: Any) -> tuple[Any, Hidden]:
    if not isinstance(features, Mapping):
        return features, {}
    own = dict(features)
    hidden = {group: own.pop(group) for group in (PASSED, UNSEEN) if group in own}
    return own.get(BARE, own), hidden


def seen_part(schema: Schema) -> Schema:
    return Schema(without_hidden(schema.features)[0], schema.labels)
