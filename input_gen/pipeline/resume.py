"""Finds a training run's position from its checkpoint, and says when that cannot be exact."""

import json
import logging
import posixpath
from typing import Any

import tensorflow as tf

from input_gen.pipeline.order import ORDER_VERSION
from input_gen.pipeline.stages import Pipeline
from input_gen.specs.storage import read_document, write_document

ORDER_FILE = "input_order.json"

_VERSION = 1
_log = logging.getLogger("input_gen")


def latest_step(model_dir: str | None) -> int:
    checkpoint = model_dir and tf.train.latest_checkpoint(model_dir)
    if not checkpoint:
        return 0
    return int(tf.train.load_checkpoint(checkpoint).get_tensor("global_step"))


def resume_position(model_dir: str | None, data_start_step: int, pipeline: Pipeline) -> int:
    """How many batches this host has had. It also records what their order depends on."""
    source, order, placement = pipeline.source, pipeline.order, pipeline.placement
    steps = max(latest_step(model_dir) - data_start_step, 0)
    if model_dir and order.shard.index == 0:
        facts = {
            "data": source.identity(),
            "seed": order.seed,
            "batch size": placement.batch_size * placement.batches_per_step,
            "host count": order.shard.count,
            "shuffle": order.shuffle,
            "shuffle buffer size": order.window,
            "data start step": data_start_step,
            "order version": ORDER_VERSION,
        }
        _compare_and_record(posixpath.join(model_dir, ORDER_FILE), facts, is_resuming=steps > 0)
    if steps and order.remote:
        _warn("the data service hands out batches as they come")
    if placement.is_asynchronous:
        if steps:
            _warn("asynchronous workers take unequal numbers of steps, so each assumes its share")
        steps //= order.shard.count
    return steps * placement.batches_per_step


def _compare_and_record(path: str, facts: dict[str, Any], *, is_resuming: bool) -> None:
    facts = json.loads(json.dumps(facts))
    before = read_document(path, "order", _VERSION)["order"] if tf.io.gfile.exists(path) else None
    if before == facts:
        return
    if before and is_resuming:
        changed = [name for name in facts if before.get(name) != facts[name]]
        _warn("; ".join(f"the {x} changed from {before.get(x)} to {facts[x]}" for x in changed))
    write_document(path, "order", _VERSION, {"order": facts})


def _warn(reason: str) -> None:
    _log.warning("The input position is no longer exact: %s. Training goes on.", reason)
