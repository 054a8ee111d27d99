"""Makes a whole process look to an old program as TensorFlow 2.15 did, or as 1.15 did."""

import contextlib
import importlib.abc
import sys
from typing import Any

import tensorflow as tf

from . import compiling, load_estimator, namespaces, version_1
from .moved import redirect
from .startup.advice import NEEDS_FLAG

_PROFILER = "It is gone from this TensorFlow. Use tf.profiler.experimental."
_GONE = {
    "tensorflow.contrib": NEEDS_FLAG,
    "tensorflow.compat.v1.contrib": NEEDS_FLAG,
    "tensorflow.examples": "TensorFlow no longer ships its tutorials. Copy them from its 1.15.",
    "tensorflow.python.eager.profiler": _PROFILER,
    "tensorflow.python.eager.profiler_client": _PROFILER,
}


def prepare(*, is_version_1: bool, jit: bool) -> None:
    has_keras_2 = hasattr(tf, "estimator")
    load_estimator()
    if not has_keras_2:
        redirect({"keras": "tf_keras"})
    sys.meta_path.append(_Explainer())
    if jit:
        compiling.compile_the_process()
    if is_version_1:
        version_1.enable()
        return
    for _, module, _ in namespaces():
        _explain_version_1_in(module)


class _Explainer(importlib.abc.MetaPathFinder):
    """It comes last, so it only hears of what cannot be imported."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name in _GONE:
            raise ModuleNotFoundError(f"No module named {name!r}. {_GONE[name]}")


def _explain_version_1_in(module: Any) -> None:
    module = vars(module).get("_tfmw_wrapped_module", module)
    usual = vars(module).get("__getattr__")
    old_names = {"contrib", *dir(tf.compat.v1)}

    def explained(name: str) -> Any:
        if usual:
            with contextlib.suppress(AttributeError):
                return usual(name)
        absent = f"module {module.__name__!r} has no attribute {name!r}"
        raise AttributeError(f"{absent}. {NEEDS_FLAG}" if name in old_names else absent)

    module.__getattr__ = explained
