"""How long the table model trains on some data, where the user has not said."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

import input_gen as ig
from input_gen import modeling

from .columns import Column
from .encoding import code_of
from .stopping import Validation

MANY_ROWS = 1_000_000
_FEW_ROWS = 100
_SHARE_HELD_OUT = 0.1
_MOST_HELD_OUT = 20_000
_ROWS_IN_A_LOOK = 512
_LEAST_STEPS_IN_AN_EPOCH = 300
_LARGEST_BATCH = 1024
_STEPS_IF_UNWATCHED = 500
_MOST_EPOCHS_IF_UNWATCHED = 100

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass:
    """The first pass over a run's data. The defaults suit a plain Estimator, which tells nothing.

    Attributes:
        data: Its name in the model folder.
        rows: About how many it has, if that is known.
        ends_at: The global step from which its rows come again.
    """

    data: str = ""
    rows: int | None = None
    ends_at: int = 2**62

    @classmethod
    def of(cls, survey: modeling.Survey, model_dir: str) -> "Pass":
        data, done = survey.use_in(model_dir)
        if survey.rows is None:
            return cls(data=data)
        began = modeling.latest_step(model_dir) - done
        steps = math.ceil(survey.rows / with_batches_for(survey.generator, survey.rows).batch_size)
        return cls(data=data, rows=survey.rows, ends_at=began + steps)


class OrMore(int):
    """A batch size that the table model may raise, as no user has chosen it."""


def with_batches_for(generator: ig.InputGenerator, rows: int | None) -> ig.InputGenerator:
    """Larger batches are quicker, and do as well while an epoch has enough of them."""
    if not (isinstance(generator.batch_size, OrMore) and rows):
        return generator
    fitting = 2 ** max(rows // _LEAST_STEPS_IN_AN_EPOCH, 1).bit_length() // 2
    size = max(int(generator.batch_size), min(fitting, _LARGEST_BATCH))
    return modeling.with_options(generator, batch_size=size)


def planned(
    model: ig.Model,
    encode: Callable[[Any, Any], Any],
    columns: Sequence[Column],
    train_input: ig.InputGenerator,
    first: Pass,
    is_distributed: bool,
) -> tuple[ig.InputGenerator, Validation | None]:
    """The input with an end, or else without the rows that will tell when to stop."""
    train_input = with_batches_for(train_input, first.rows)
    if first.rows is None or first.rows >= MANY_ROWS:
        _log.info("The data is large, or of unknown size, so the model makes one pass over it.")
        return modeling.with_options(train_input, num_epochs=1), None
    if is_distributed or first.rows < _FEW_ROWS:
        steps = math.ceil(first.rows / train_input.batch_size)
        epochs = min(math.ceil(_STEPS_IF_UNWATCHED / steps), _MOST_EPOCHS_IF_UNWATCHED)
        _log.info("No rows are held out to stop by, so the model trains for %d epochs.", epochs)
        return modeling.with_options(train_input, num_epochs=epochs), None
    share = min(_SHARE_HELD_OUT, _MOST_HELD_OUT / first.rows)
    rest, held = modeling.holding_out(train_input, model, share, _ROWS_IN_A_LOOK)
    signatures = []

    def batches() -> tf.data.Dataset:
        packed = held().map(lambda features, labels: (encode(features, labels), labels))
        signatures.append(packed.element_spec)
        return packed.map(lambda *batch: tuple(tf.nest.flatten(batch, expand_composites=True)))

    return rest, Validation(
        data=code_of(repr([first.data, *(column.key for column in columns)])),
        steps_in_an_epoch=math.ceil(first.rows * (1 - share) / train_input.batch_size),
        rows=round(first.rows * share),
        batches=list(modeling.iterate(batches)),
        signature=signatures[0],
    )
