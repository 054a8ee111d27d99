"""Supplies the private pieces of TensorFlow that the estimator imports and no longer finds."""

import importlib
import importlib.util
import os
import sys
from types import ModuleType

import tensorflow as tf

from .stand_ins import unsupported

_TPU = "tensorflow.python.tpu"
_EMBEDDING_OPTIMIZERS = ("Adagrad", "Adam", "Ftrl", "StochasticGradientDescent")


def fill() -> None:
    from tensorflow.python.util import tf_export

    from . import coordination

    if not hasattr(tf_export, "ESTIMATOR_API_NAME"):
        tf_export.ESTIMATOR_API_NAME = "estimator"
    for table, suffix in ((tf_export.API_ATTRS, ""), (tf_export.API_ATTRS_V1, "_v1")):
        row = type(table[tf_export.TENSORFLOW_API_NAME])
        table.setdefault(
            "estimator", row(f"_estimator_api_names{suffix}", f"_estimator_api_constants{suffix}")
        )

    _supply("tensorflow.python.distribute.estimator_training", coordination)
    for name in ("tpu_embedding", "tpu_embedding_gradient"):
        _supply(f"{_TPU}.{name}", _Absent(f"{_TPU}.{name}", "TPU embedding columns"))
    watchdog = _Absent(f"{_TPU}.session_support", "the TPU watchdog and graceful shutdown")
    if _supply(watchdog.__name__, watchdog):
        os.environ.setdefault("TF_TPU_GRACEFUL_SHUTDOWN_MODE", "")
    for name in (f"{optimizer}Parameters" for optimizer in _EMBEDDING_OPTIMIZERS):
        if not hasattr(tf.compat.v1.tpu.experimental, name):
            setattr(tf.compat.v1.tpu.experimental, name, unsupported(name, "TPU embedding columns"))


class _Absent(ModuleType):
    def __init__(self, name: str, feature: str) -> None:
        super().__init__(name)
        self._feature = feature

    def __getattr__(self, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, unsupported(name, self._feature))
        return vars(self)[name]


def _supply(name: str, module: ModuleType) -> bool:
    """Installs a module, unless this TensorFlow still has its own."""
    if name in sys.modules or importlib.util.find_spec(name):
        return False
    package, _, attribute = name.rpartition(".")
    sys.modules[name] = module
    setattr(importlib.import_module(package), attribute, module)
    return True
