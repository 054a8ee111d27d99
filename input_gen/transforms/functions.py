"""Traces the function of a `Filter`, a `Map` or a `FlatMap`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from input_gen.arguments import call_with
from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.step import OfFunction
from input_gen.errors import SpecError, listing
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.specs.schema import stored_name
from input_gen.tf.columns.layouts import blank, stated_rows
from input_gen.tf.graphs import untraced
from input_gen.tf.user_code import Traced


def traced(
    transform: OfFunction,
    examples: Examples,
    pair: tuple[Any, Any],
    seed: tf.TensorSpec | None,
    finish: Callable[[Any, Any, Any], Any],
) -> Traced:
    """A function of `(pair, seed)`. `finish` gets its result, its features and its labels."""
    function = transform.fn
    mode = examples.mode
    faults = []

    @untraced
    def finished(*arguments: Any) -> Any:
        try:
            return finish(*arguments)
        except SpecError as fault:  # AutoGraph would wrap it in an error of its own.
            faults.append(fault)

    def call(given: tuple[Any, Any], seed: tf.Tensor | None) -> Any:
        # The function may change its dicts.
        features, labels = tf.nest.map_structure(lambda x: x, given)
        offered = {"mode": mode} if seed is None else {"mode": mode, "seed": seed}
        return finished(call_with(function, features, labels, **offered), *given)

    try:
        result = Traced(str(transform), call, pair, seed)
    except KeyError as error:
        names = listing(map(stored_name, examples.schema.paths.values()))
        raise SpecError(
            f"{transform} reads a key that it is not given. It gets {names}. If the data has "
            "that key, add it to the generator's feature_spec."
        ) from error
    except (TypeError, ValueError) as error:
        if mode == PREDICT and "None" in str(error):
            raise SpecError(
                f"{transform} fails in predict mode, where the labels are None. Let it allow "
                "for that, or give it modes=['train', 'eval']."
            ) from error
        raise
    for fault in faults:
        raise fault
    return result


def only_used(function: Traced, *arguments: Any) -> Any:
    """The arguments, with stand-ins for what it never reads, so that nothing computes those."""
    uses = iter(function.uses())

    def if_used(value: Any) -> Any:
        parts = [] if value is None else tf.nest.flatten(value, expand_composites=True)
        is_used = [next(uses) for _ in parts]
        if any(is_used) or not parts:
            return value
        kind = tf.type_spec_from_value(value)
        return blank(kind, stated_rows(kind) or 0)

    return tf.nest.map_structure(if_used, arguments)
