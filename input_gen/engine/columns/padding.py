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


_MOST_BYTES, _MOST_GROWTH = 2**30, 100


_STRING_BYTES, _LEAST_VALUE_BYTES = 24, 4  # Padding also makes indexes, which are wider than bytes.


def value_bytes(spec: FeatureSpec) -> int:
    """What one value of a padded batch counts for."""
    return _STRING_BYTES if spec.dtype == "string" else max(spec.dtype.size, _LEAST_VALUE_BYTES)


def is_mostly_padding(padded: Any, real: Any, size: int) -> Any:
    """For batches with room for `padded` values of this size, that hold `real` ones. In floats."""
    return (padded * size > _MOST_BYTES) & (padded > real * _MOST_GROWTH)
