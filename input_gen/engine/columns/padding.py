"""The limit on how much of a batch may be padding."""

from __future__ import annotations

from typing import Any

from input_gen.specs.feature_spec import (
    FeatureSpec,
)

TOO_MUCH_PADDING = (
    "Padding the batch to that would take over 1 GiB, more than 99% of it padding, which is the "
    "limit. Set layout='ragged', or max_shape and truncate=True, or lower batch_size."
)


_MOST_BYTES = 2**30
_MOST_GROWTH = 100


# Padding also makes indexes, which are wider than bytes.
_STRING_BYTES = 24
_LEAST_VALUE_BYTES = 4


def value_bytes(spec: FeatureSpec) -> int:
    """What one value of a padded batch counts for."""
    if spec.dtype == "string":
        return _STRING_BYTES
    return max(spec.dtype.size, _LEAST_VALUE_BYTES)


def is_mostly_padding(padded: Any, real: Any, size: int) -> Any:
    """For batches with room for `padded` values of this size, that hold `real` ones. In floats."""
    return (padded * size > _MOST_BYTES) & (padded > real * _MOST_GROWTH)
