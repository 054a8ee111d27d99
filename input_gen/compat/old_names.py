"""Supplies what programs import from TensorFlow 2.15, and newer lines have moved or dropped.

`scripts/tensorflow_names.py` finds these. The estimator's own needs are in `gaps.py`.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from types import ModuleType

import tensorflow as tf

from .input_hook import CheckpointInputPipelineHook
from .moved import redirect

_PRIVATE = "tensorflow.python"
_ESTIMATOR = "tensorflow_estimator.python.estimator"
_TPU_MODULES = ("error_handling", "tpu_config", "tpu_context", "tpu_estimator", "util")
_MODULES = {
    f"{_PRIVATE}.estimator": _ESTIMATOR,
    f"{_PRIVATE}.estimator.keras": f"{_ESTIMATOR}.keras_lib",
    **{f"{_PRIVATE}.tpu.{name}": f"{_ESTIMATOR}.tpu.{name}" for name in _TPU_MODULES},
    f"{_PRIVATE}.training.gen_training_ops": f"{_PRIVATE}.ops.gen_training_ops",
    f"{_PRIVATE}.training.training_ops": f"{_PRIVATE}.ops.gen_training_ops",
    "tensorflow.core.profiler.protobuf": "tensorflow.tsl.profiler.protobuf",
    "tensorflow.tsl.protobuf": "tensorflow.compiler.xla.tsl.protobuf",
}
_TOGGLES = ("disable_resource_variables", "enable_resource_variables", "resource_variables_enabled")


def supply(namespaces: Iterable[ModuleType]) -> None:
    redirect({old: new for old, new in _MODULES.items() if _is_gone(old)})
    # `from ... import keras` looks for this by the package's new name.
    _add(sys.modules[_ESTIMATOR], "keras", importlib.import_module(f"{_ESTIMATOR}.keras_lib"))

    hook_homes = [sys.modules[f"{_PRIVATE}.data.experimental.ops.iterator_ops"]]
    for module in (*hook_homes, *(each.data.experimental for each in namespaces)):
        _add(module, "CheckpointInputPipelineHook", CheckpointInputPipelineHook)
    for name in _TOGGLES:
        _add(sys.modules[f"{_PRIVATE}.ops.variable_scope"], name, getattr(tf.compat.v1, name))

    # The same checkpoints, but training waits for each.
    name = f"{_PRIVATE}.tpu.async_checkpoint"
    if _is_gone(name):
        sys.modules[name] = module = ModuleType(name)
        _add(module, "AsyncCheckpointSaverHook", tf.compat.v1.train.CheckpointSaverHook)


def _is_gone(name: str) -> bool:
    try:
        return not importlib.util.find_spec(name)
    except ModuleNotFoundError:  # So is its package.
        return True


def _add(module: ModuleType, name: str, value: object) -> None:
    if not hasattr(module, name):
        setattr(module, name, value)
