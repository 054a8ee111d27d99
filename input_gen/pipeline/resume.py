"""Decides where training goes on in its data, and says when that cannot be exact."""

import dataclasses
import json
import logging
from typing import Any

import tensorflow as tf

from input_gen.pipeline.checkpoints import latest_step, steps_saved_since
from input_gen.pipeline.history import Period, begin_period, latest_use, read_history
from input_gen.pipeline.order import ORDER_VERSION
from input_gen.pipeline.stages import Pipeline

_log = logging.getLogger("input_gen")


@dataclasses.dataclass
class Resumer:
    """Builds the datasets of one training `input_fn`, each from its model folder's position."""

    data_start_step: int | None
    has_preprocess_fn: bool
    _announced: tuple[str, str | None] | None = None

    def build(self, pipeline: Pipeline, model_dir: str, *, records: bool) -> tf.data.Dataset:
        """The dataset from the position on. With `records`, the folder learns of the decision."""
        # The step is read first. The chief writes a period before it saves any step of it, so the
        # history that another host reads next covers that step.
        step, history = latest_step(model_dir), read_history(model_dir)
        period = Period(
            step=step,
            content=pipeline.source.fingerprint(),
            order=_order_facts(pipeline),
            has_preprocess_fn=self.has_preprocess_fn,
        )
        earlier = latest_use(history, step, str(period.content), period.order["data"])
        if self.data_start_step is not None:
            period = dataclasses.replace(period, done=step - self.data_start_step)
        elif earlier:
            done = _in_todays_steps(earlier[1], earlier[0].order, period.order, pipeline)
            period = dataclasses.replace(period, done=done)
        start = _batches_in(max(period.done, 0), pipeline)
        if records:
            self._announce(model_dir, period, history, pipeline, is_known=earlier is not None)
            if period.done > 0:
                _warn_if_inexact(earlier[0].order if earlier else {}, period.order, pipeline)
            if pipeline.order.shard.index == 0:
                begin_period(model_dir, history, period)
        if tf.executing_eagerly() or pipeline.service:
            return pipeline.build(start)
        steps = tf.maximum(period.done + steps_saved_since(model_dir, step), 0)
        return pipeline.build(start, read_past=_batches_in(steps, pipeline) - start)

    def _announce(
        self,
        model_dir: str,
        period: Period,
        history: list[Period],
        pipeline: Pipeline,
        *,
        is_known: bool,
    ) -> None:
        level, step = logging.INFO, period.step
        before = [each.order.get("data") for each in history if each.step < step]
        if period.done > 0:
            text = f"Training goes on at step {step:,}, after {period.done:,} steps of this data"
        else:
            text = f"Training starts this data at its beginning, at step {step:,}"
        if self.data_start_step is not None:
            text += f", as data_start_step is {self.data_start_step}"
        elif step and not is_known:
            text += ", as the model folder has not seen it"
            if not before:
                level, text = logging.WARNING, f"{text}. To go on in it, set data_start_step=0"
            elif before[-1] == period.order["data"]:
                level = logging.WARNING
                text += f". The last data was also {before[-1]}, but its content differs"
        if _is_used_up(period.done, pipeline):
            level = logging.WARNING
            text += ". That was all of it, so no step is left"
        # An Estimator that evaluates now and then calls the `input_fn` each time that it goes on.
        if level > logging.INFO or self._announced != (model_dir, period.content):
            _log.log(level, "%s.", text)
        self._announced = model_dir, period.content


def record_unknown_data(model_dir: str, has_preprocess_fn: bool = False) -> None:
    """Notes that the next steps take input with no position, so that they count for no data."""
    period = Period(step=latest_step(model_dir), has_preprocess_fn=has_preprocess_fn)
    begin_period(model_dir, read_history(model_dir), period)


def _order_facts(pipeline: Pipeline) -> dict[str, Any]:
    source, order, placement = pipeline.source, pipeline.order, pipeline.placement
    facts = {
        "data": source.identity(),
        "seed": order.seed,
        "batch size": placement.batch_size * placement.batches_per_step,
        "host count": order.shard.count,
        "shuffle": order.shuffle,
        "shuffle buffer size": order.window,
        "arrangement of the data": source.arrangement(order),
        "order version": ORDER_VERSION,
    }
    return dict(json.loads(json.dumps(facts)))


def _in_todays_steps(
    steps: int, before: dict[str, Any], now: dict[str, Any], pipeline: Pipeline
) -> int:
    """As many steps as hold the same examples, when the batch size or the host count is another."""
    old, new = (
        facts["batch size"] * (1 if pipeline.placement.is_asynchronous else facts["host count"])
        for facts in (before, now)
    )
    return int(-(-steps * old // new))


def _batches_in(steps: Any, pipeline: Pipeline) -> Any:
    """How many batches this host gives to so many global steps."""
    hosts = pipeline.order.shard.count if pipeline.placement.is_asynchronous else 1
    return steps // hosts * pipeline.placement.batches_per_step


def _is_used_up(steps: int, pipeline: Pipeline) -> bool:
    order = pipeline.order
    count = pipeline.source.count(order.shard) if steps > 0 and order.epochs else None
    rows = _batches_in(steps, pipeline) * pipeline.placement.batch_size
    return count is not None and rows >= count * (order.epochs or 0)


def _warn_if_inexact(before: dict[str, Any], now: dict[str, Any], pipeline: Pipeline) -> None:
    # The data's names are left out, as they may change while its content and its order stay.
    changed = [name for name in before if name != "data" and before[name] != now.get(name)]
    reasons = [f"the {name} changed from {before[name]} to {now.get(name)}" for name in changed]
    if pipeline.order.remote:
        reasons.append("the data service hands out batches as they come")
    if pipeline.placement.is_asynchronous:
        reasons.append(
            "asynchronous workers take unequal numbers of steps, so each assumes its share"
        )
    if reasons:
        _log.warning(
            "The input position is no longer exact: %s. Training goes on.", "; ".join(reasons)
        )
