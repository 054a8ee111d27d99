"""Makes a whole process look to an old program as TensorFlow 2.15 did."""

import importlib.abc
import sys
from typing import Any, NoReturn

import tensorflow as tf

from . import load_estimator, namespaces
from .moved import redirect

_CONTRIB = (
    "tf.contrib was removed in TensorFlow 2.0, and input-gen cannot bring it back: it runs "
    "programs that work on TensorFlow 2.15. Much of it moved, such as contrib.tpu to "
    "tf.compat.v1.estimator.tpu, contrib.data to tf.data.experimental, and slim to tf_slim."
)
_PROFILER = "It is gone from this TensorFlow. Use tf.profiler.experimental."
_GONE = {
    "tensorflow.contrib": _CONTRIB,
    "tensorflow.compat.v1.contrib": _CONTRIB,
    "tensorflow.python.eager.profiler": _PROFILER,
    "tensorflow.python.eager.profiler_client": _PROFILER,
}


def prepare() -> None:
    if not hasattr(tf, "estimator"):
        load_estimator()
        redirect({"keras": "tf_keras"})
    sys.meta_path.append(_Explainer())
    for _, module, _ in namespaces():
        _explain_contrib_in(module)


class _Explainer(importlib.abc.MetaPathFinder):
    """It comes last, so it only hears of what cannot be imported."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name in _GONE:
            raise ModuleNotFoundError(f"No module named {name!r}. {_GONE[name]}")


def _explain_contrib_in(module: Any) -> None:
    module = vars(module).get("_tfmw_wrapped_module", module)
    usual = vars(module).get("__getattr__")

    def refuse(name: str) -> NoReturn:
        absent = f"module {module.__name__!r} has no attribute {name!r}"
        raise AttributeError(f"{absent}. {_CONTRIB}" if name == "contrib" else absent)

    module.__getattr__ = lambda name: (refuse if name == "contrib" else usual or refuse)(name)
