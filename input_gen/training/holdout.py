"""Evaluates on a share of the training data, where a run has no eval input."""

import logging
import numbers
from typing import Any, cast

from input_gen.base.errors import NothingLeft
from input_gen.base.modes import EVAL, TRAIN
from input_gen.generator import InputGenerator, open_input, with_transforms
from input_gen.pipeline.job import Opened
from input_gen.training import inputs
from input_gen.transforms.holdout import SomeValues

_log = logging.getLogger("input_gen")


def held_out(source: Any, share: float) -> InputGenerator:
    if not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
        raise ValueError(f"holdout must be a share between 0 and 1, such as 0.1, not {share!r}.")
    if not isinstance(source, InputGenerator):
        raise ValueError("holdout needs a generator as train_input. Give an eval_input instead.")
    return with_transforms(source, source._transforming.with_first(SomeValues(0, share)))


def with_holdout(
    source: Any, share: float, model: inputs.AnyModel
) -> tuple[InputGenerator, dict[str, Any]]:
    """The training input without those rows, and the eval inputs by name."""
    held = held_out(source, share)
    rest = with_transforms(source, source._transforming.with_first(SomeValues(share, 1)))

    def opened(own: InputGenerator, mode: str) -> Opened:
        return open_input(cast(InputGenerator, inputs.bind(own, model, "train_input")), mode)

    if opened(source, TRAIN).source.identity() != opened(source, EVAL).source.identity():
        raise ValueError("This generator has other data for evaluation. Pass it as eval_input too.")
    try:
        opened(held, EVAL).checked(), opened(rest, TRAIN).checked()
    except NothingLeft:
        _log.warning("Too few rows differ to hold any out, so nothing is evaluated.")
        return source, {}
    _log.info("There is no eval input, so %.3g%% of the rows are held out for that.", 100 * share)
    return rest, {"eval": held}
