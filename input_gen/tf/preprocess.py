"""Applies users' preprocessing to batches, and checks what it gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from input_gen.arguments import call_with
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.specs.hidden import with_hidden, without_hidden
from input_gen.specs.schema import FEATURES, LABELS, Schema
from input_gen.tf.graphs import untraced
from input_gen.tf.row_checks import require_paired_rows
from input_gen.tf.seeds import seed_at
from input_gen.tf.signatures import checked, schema_of_batches, signature_of
from input_gen.tf.user_code import Traced

PreprocessFn = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """A function over batches, if any, and the specs that must then hold, if any."""

    function: PreprocessFn | None
    feature_spec: Any = None
    label_spec: Any = None


def preprocess(
    steps: Sequence[Preprocessor], features: Any, labels: Any, mode: str, seed: tf.Tensor
) -> tuple[Any, Any]:
    features, hidden = without_hidden(features)
    for index, step in enumerate(steps):
        if step.function:
            own_seed = seed_at(index, seed[0]) if any(s.function for s in steps[:index]) else seed
            features, labels = _call(step.function, features, labels, mode, own_seed)
        origin = (
            "Preprocessing" if any(each.function for each in steps[: index + 1]) else "The data"
        )
        features = checked(step.feature_spec, features, FEATURES, origin)
        labels = None if mode == PREDICT else checked(step.label_spec, labels, LABELS, origin)
    return with_hidden(features, hidden), labels


@untraced
def output_schema(schema: Schema, steps: Sequence[Preprocessor], mode: str) -> Schema:
    """What preprocessing makes of such batches. It is found by tracing, with no data read."""
    if not steps:
        return schema
    with tf.Graph().as_default():
        columns = tf.nest.map_structure(
            lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape),
            signature_of(schema),
            expand_composites=True,
        )
        batch = preprocess(steps, *schema.nest(columns), mode, tf.zeros([2], tf.int64))
        return schema_of_batches(*batch)


def _call(
    function: PreprocessFn, features: Any, labels: Any, mode: str, seed: tf.Tensor
) -> tuple[Any, Any]:
    def call(features: Any, labels: Any, seed: tf.Tensor) -> Any:
        own = tf.nest.map_structure(lambda x: x, (features, labels))  # It may change its dicts.
        return call_with(function, *own, mode=mode, seed=seed)

    traced = Traced("preprocess_fn", call, features, labels, seed)
    traced.warn_of_random_ops()
    result = traced(features, labels, seed)
    if isinstance(result, tuple | list) and len(result) == 2:
        return result[0], require_paired_rows(*result)
    if labels is None and result is not None and not isinstance(result, tuple | list):
        return result, None
    raise SpecError(f"preprocess_fn must return (features, labels), but it gives {result!r:.80}.")
