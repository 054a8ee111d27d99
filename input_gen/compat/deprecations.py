"""Drops the warnings of deprecation that a user of estimators can do nothing about."""

import logging
import traceback

import tensorflow as tf

_TO_LEAVE_ESTIMATORS = ("Use tf.keras instead", "Use Keras preprocessing layers instead")
_LIBRARIES = (
    *("tensorflow", "tensorflow_estimator", "tf_keras", "keras", "tf_slim"),
    *("input_gen", "input_gen_models", __name__.partition(".")[0]),
)
_WRAPPERS = (__name__, "logging", "tensorflow.python.util.", "tensorflow.python.platform.")


def drop() -> None:
    tf.get_logger().addFilter(_is_of_use)


def _is_of_use(record: logging.LogRecord) -> bool:
    """One about the user's own line stays, unless its advice is to give up estimators."""
    if not (str(record.msg).startswith("From %s: ") and "is deprecated" in record.msg):
        return True
    if any(advice in record.getMessage() for advice in _TO_LEAVE_ESTIMATORS):
        return False
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    caller = next((name for name in modules if not name.startswith(_WRAPPERS)), "")
    return caller.partition(".")[0] not in _LIBRARIES
