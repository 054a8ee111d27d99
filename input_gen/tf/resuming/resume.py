"""Decides where training goes on in its data, and says when that cannot be exact."""

import dataclasses
import logging
from typing import Any

from input_gen.engine.job import Job, Start
from input_gen.engine.known_data import name_of
from input_gen.engine.order_facts import BATCH, HOSTS, PLACE, changes_in, order_facts
from input_gen.lazy import tf
from input_gen.tf.resuming.checkpoints import latest_step, steps_saved_since
from input_gen.tf.resuming.history import Period, begin_period, latest_use, read_history

_log = logging.getLogger("input_gen")


@dataclasses.dataclass
class Resumer:
    """Finds the start for each dataset of one training `input_fn`, from its model folder."""

    data_start_step: int | None
    has_preprocess_fn: bool
    _announced: tuple[str, str | None] | None = None

    def start(self, job: Job, model_dir: str, *, records: bool) -> Start:
        """With `records`, the folder learns of the decision."""
        # The step is read first. The chief writes a period before it saves any step of it, so the
        # history that another host reads next covers that step.
        step = latest_step(model_dir)
        history = read_history(model_dir)
        is_chief = records and job.order.shard.index == 0
        facts = order_facts(job)
        content = name_of(job.opened.source, model_dir, records=is_chief)
        per_step = _examples_in_a_step(facts, job)
        done = position = 0
        earlier = latest_use(history, step, content, facts["data"])
        if earlier:
            period, end = earlier
            size = period.examples_in_a_step or _examples_in_a_step(period.order, job)
            done = period.steps_by(end)
            position = period.position_at(end, size)
        if self.data_start_step is not None:
            done = step - self.data_start_step
            position = done * per_step
        period = Period(
            step=step,
            done=done,
            position=position,
            examples_in_a_step=per_step,
            content=content,
            order=facts,
            has_preprocess_fn=self.has_preprocess_fn,
        )
        if records:
            self._announce(model_dir, period, history, job, is_known=earlier is not None)
            if done > 0:
                self._warn_if_inexact(earlier[0].order if earlier else {}, facts, job)
        if is_chief:
            begin_period(model_dir, history, period)
        start = Start(max(position, 0), _batches_in(max(done, 0), job))
        if tf.executing_eagerly() or job.opened.service:
            return start
        steps = tf.maximum(done + steps_saved_since(model_dir, step), 0)
        return start._replace(read_past=_batches_in(steps, job) - start.batch)

    def _announce(
        self, model_dir: str, period: Period, history: list[Period], job: Job, *, is_known: bool
    ) -> None:
        level = logging.INFO
        step = period.step
        before = [each.order.get("data") for each in history if each.step < step]
        if period.done > 0:
            text = f"Training goes on at step {step:,}, after {period.done:,} steps of this data"
        else:
            text = f"Training starts this data at its beginning, at step {step:,}"
        if self.data_start_step is not None:
            text += f", as data_start_step is {self.data_start_step}"
        elif step and not is_known:
            place = period.order[PLACE]
            same_place = [x for x in history if x.step < step and x.order.get(PLACE) == place]
            if place and same_place:
                text += (
                    f". Its rows have changed since step {same_place[-1].step:,}, so all of it is "
                    "trained on again"
                )
            else:
                text += ", as the model folder has not seen it"
            if not before:
                level = logging.WARNING
                text = f"{text}. To go on in it, set data_start_step=0"
            elif before[-1] == period.order["data"]:
                level = logging.WARNING
                text += f". The last data was also {before[-1]}, but its content differs"
        # An Estimator that evaluates now and then calls the `input_fn` each time that it goes on.
        is_first_call = self._announced != (model_dir, period.content)
        if _is_used_up(period.position or 0, job) and is_first_call:
            level = logging.WARNING
            text += ". That was all of it, so no step is left"
        if level > logging.INFO or is_first_call:
            _log.log(level, "%s.", text)
        self._announced = model_dir, period.content

    def _warn_if_inexact(self, before: dict[str, Any], now: dict[str, Any], job: Job) -> None:
        reasons = changes_in(before, now, keeps_position=self.data_start_step is None)
        if job.order.is_on_service:
            reasons.append("the data service hands out batches as they come")
        if job.placement.is_asynchronous:
            reasons.append(
                "asynchronous workers take unequal numbers of steps, so each assumes its share"
            )
        if reasons:
            _log.warning(
                "The input position is no longer exact: %s. Training goes on.", "; ".join(reasons)
            )


def record_unknown_data(model_dir: str, has_preprocess_fn: bool = False) -> None:
    """Notes that the next steps take input with no position, so that they count for no data."""
    period = Period(step=latest_step(model_dir), has_preprocess_fn=has_preprocess_fn)
    begin_period(model_dir, read_history(model_dir), period)


def _examples_in_a_step(facts: dict[str, Any], job: Job) -> int:
    return int(facts[BATCH] * (1 if job.placement.is_asynchronous else facts[HOSTS]))


def _batches_in(steps: Any, job: Job) -> Any:
    """How many batches this host gives to so many global steps."""
    hosts = job.order.shard.count if job.placement.is_asynchronous else 1
    return steps // hosts * job.placement.batches_per_step


def _is_used_up(position: int, job: Job) -> bool:
    may_tell = position > 0 and job.order.epochs and not job.counts_tokens
    count = job.reader.count() if may_tell else None
    return count is not None and job.order.lanes.own_before(position) >= count
