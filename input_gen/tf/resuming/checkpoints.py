"""Reads the global step of a checkpoint, or of a model folder's latest."""

from __future__ import annotations

import posixpath
import re

from input_gen.lazy import tf

# Where a `model_fn`'s checkpoints have it, and where those of `model_to_estimator` do.
_STEP_KEYS = ("global_step", "estimator_global_step/.ATTRIBUTES/VARIABLE_VALUE")
_STATE_FILE = "checkpoint"
_NUMBER_IN_STATE = r'^model_checkpoint_path: "[^\n]*-(\d+)"\C*$'


def latest_step(model_dir: str | None) -> int:
    """Returns the global step of a model folder's latest checkpoint, or 0 if it has none."""
    checkpoint = model_dir and tf.train.latest_checkpoint(model_dir)
    if checkpoint:
        return step_of(checkpoint)
    return 0


def step_of(checkpoint: str) -> int:
    reader = tf.train.load_checkpoint(checkpoint)
    for key in filter(reader.has_tensor, _STEP_KEYS):
        return int(reader.get_tensor(key))
    return _number_of(checkpoint)


def steps_saved_since(model_dir: str, step: int) -> tf.Tensor:
    """How far the latest checkpoint is beyond `step`, at the time that the tensor is evaluated.

    An Estimator that recovers from a lost session restores that checkpoint and initializes its
    iterator again, without calling the `input_fn`. This reads the number in the checkpoint's name,
    since under a distribution strategy no global step exists yet, and a TPU host has no Python.
    """
    at_start = _number_of(tf.train.latest_checkpoint(model_dir) or "")
    paths = tf.raw_ops.MatchingFiles(pattern=posixpath.join(model_dir, _STATE_FILE))
    state = tf.cond(tf.size(paths) > 0, lambda: tf.io.read_file(paths[0]), lambda: tf.constant(""))
    is_numbered = tf.strings.regex_full_match(state, _NUMBER_IN_STATE)
    digits = tf.where(is_numbered, tf.strings.regex_replace(state, _NUMBER_IN_STATE, r"\1"), "0")
    number = tf.strings.to_number(digits, tf.int64)
    return tf.maximum(number - step, 0) * tf.cast(tf.not_equal(number, at_start), tf.int64)


def _number_of(checkpoint: str) -> int:
    """The Estimator ends each checkpoint's name with its step."""
    match = re.search(r"-(\d+)$", checkpoint)
    if match:
        return int(match[1])
    return 0
