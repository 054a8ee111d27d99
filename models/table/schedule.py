"""How long the table model trains on some data, where the user has not said."""

import copy
import dataclasses
import logging
import math
from typing import Any

import tensorflow as tf

import input_gen as ig
from input_gen.base.modes import TRAIN
from input_gen.generator import open_input, with_transforms
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.pipeline.checkpoints import latest_step
from input_gen.pipeline.dataset import build
from input_gen.pipeline.history import latest_use, read_history
from input_gen.pipeline.job import Job
from input_gen.pipeline.known_data import name_of
from input_gen.pipeline.placement import Placement
from input_gen.runtime.graphs import iterate
from input_gen.training.inputs import for_epochs
from input_gen.transforms.holdout import SomeRows

from ..survey import Survey
from .encoding import code_of
from .stopping import Validation

MANY_ROWS, _FEW_ROWS = 1_000_000, 100
_SHARE_HELD_OUT, _MOST_HELD_OUT, _ROWS_IN_A_LOOK = 0.1, 20_000, 512
_LEAST_STEPS_IN_AN_EPOCH, _LARGEST_BATCH = 300, 1024
_STEPS_IF_UNWATCHED, _MOST_EPOCHS_IF_UNWATCHED = 500, 100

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
    def of(cls, survey: Survey, model_dir: str) -> "Pass":
        source, step = open_input(survey.generator, TRAIN).source, latest_step(model_dir)
        data = name_of(source, model_dir)
        if survey.rows is None:
            return cls(data=data)
        earlier = latest_use(read_history(model_dir), step, data, source.identity())
        began = step - (earlier[0].steps_by(earlier[1]) if earlier else 0)
        steps = math.ceil(survey.rows / with_batches_for(survey.generator, survey.rows).batch_size)
        return cls(data=data, rows=survey.rows, ends_at=began + steps)


class OrMore(int):
    """A batch size that the table model may raise, as no user has chosen it."""


def with_batches_for(generator: ig.InputGenerator, rows: int | None) -> ig.InputGenerator:
    """Larger batches are quicker, and do as well while an epoch has enough of them."""
    if not (isinstance(generator.batch_size, OrMore) and rows):
        return generator
    larger = copy.copy(generator)
    fitting = 2 ** max(rows // _LEAST_STEPS_IN_AN_EPOCH, 1).bit_length() // 2
    larger.batch_size = max(int(generator.batch_size), min(fitting, _LARGEST_BATCH))
    return larger


def planned(
    model: Any, train_input: ig.InputGenerator, first: Pass, is_distributed: bool
) -> tuple[ig.InputGenerator, Validation | None]:
    """The input with an end, or else without the rows that will tell when to stop."""
    train_input = with_batches_for(train_input, first.rows)
    if first.rows is None or first.rows >= MANY_ROWS:
        _log.info("The data is large, or of unknown size, so the model makes one pass over it.")
        return for_epochs(train_input, 1), None
    if is_distributed or first.rows < _FEW_ROWS:
        steps = math.ceil(first.rows / train_input.batch_size)
        epochs = min(math.ceil(_STEPS_IF_UNWATCHED / steps), _MOST_EPOCHS_IF_UNWATCHED)
        _log.info("No rows are held out to stop by, so the model trains for %d epochs.", epochs)
        return for_epochs(train_input, epochs), None
    share, options = min(_SHARE_HELD_OUT, _MOST_HELD_OUT / first.rows), train_input._transforming
    held, rest = (
        with_transforms(train_input, options.with_first(SomeRows(*own)))
        for own in ((0, share), (share, 1))
    )
    opened = open_input(held.for_model(model), TRAIN)
    opened = dataclasses.replace(opened, order=Order(), remainder="keep", service=None, bucket=None)
    signatures = []

    def batches() -> tf.data.Dataset:
        job = Job(opened, Placement(Shard(), _ROWS_IN_A_LOOK))
        packed = build(job).map(lambda features, labels: (model._packed(features, labels), labels))
        signatures.append(packed.element_spec)
        return packed.map(lambda *batch: tuple(tf.nest.flatten(batch, expand_composites=True)))

    return rest, Validation(
        data=code_of(repr([first.data, *(column.key for column in model._layout.columns)])),
        steps_in_an_epoch=math.ceil(first.rows * (1 - share) / train_input.batch_size),
        rows=round(first.rows * share),
        batches=list(iterate(batches)),
        signature=signatures[0],
    )
