"""Runs `tensorflow-estimator` on a TensorFlow that has dropped it.

This package is the only code that touches TensorFlow's private modules. `input-gen run` loads it
under another name, without the rest of input-gen, so its imports are relative.
"""

import functools
import importlib
import os
import re
import sys
from types import ModuleType
from typing import Any

import tensorflow as tf

from . import deprecations, gaps, neighbours

_NEWEST_TESTED = (2, 22)
_API = "tensorflow_estimator.python.estimator.api._v{}.estimator"
# `import tensorflow.compat.v1` and the attribute `tf.compat.v1` are two copies of one module.
_NAMESPACE = re.compile(r"tensorflow(\._api\.v2)?(\.compat\.v[12])*")


@functools.cache
def load_estimator() -> Any:
    """See `input_gen.load_estimator`."""
    deprecations.drop()
    if not hasattr(tf, "estimator"):
        _supply_estimator()
    neighbours.mend()
    return tf.estimator


def _supply_estimator() -> None:
    for version in (1, 2):
        importlib.import_module(f"tensorflow.compat.v{version}")
    _use_keras_2()
    try:
        gaps.fill()
        apis = {version: importlib.import_module(_API.format(version)) for version in (1, 2)}
    except Exception as error:
        is_newer = tuple(map(int, tf.__version__.split(".")[:2])) > _NEWEST_TESTED
        newest = ".".join(map(str, _NEWEST_TESTED))
        remedy = f"'tensorflow=={newest}.*'" if is_newer else "'tensorflow-estimator==2.15.0'"
        raise ImportError(
            f"The estimator does not load on TensorFlow {tf.__version__} ({error!r}). input-gen is "
            f"tested up to TensorFlow {newest}. Run: pip install {remedy}"
        ) from error
    for name, module, version in namespaces():
        module.estimator = sys.modules[f"{name}.estimator"] = apis[version]  # type: ignore[attr-defined]
    from . import old_names

    old_names.supply([module for _, module, _ in namespaces()])


def namespaces() -> list[tuple[str, ModuleType, int]]:
    """TensorFlow's top-level modules, each with the version of the API that it shows."""
    names = [name for name in sys.modules if _NAMESPACE.fullmatch(name)]
    return [(name, sys.modules[name], 1 if name.endswith("v1") else 2) for name in names]


def _use_keras_2() -> None:
    loaded = [sys.modules.get("tensorflow.keras"), vars(tf)["keras"]]
    paths = [vars(module).get("__file__") or "" for module in loaded if module is not None]
    if any(path and "tf_keras" + os.sep + "api" not in path for path in paths):
        raise ImportError(
            "tf.keras has already loaded as Keras 3, and estimators need Keras 2. Call "
            "input_gen.load_estimator() before anything uses tf.keras, or set the environment "
            "variable TF_USE_LEGACY_KERAS=1. Keras 3 itself stays usable as `import keras`."
        )
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    try:
        import tf_keras
    except ImportError as error:
        wanted = ".".join(tf.__version__.split(".")[:2])
        raise ImportError(
            f"Estimators need tf-keras. Run: pip install 'tf-keras=={wanted}.*'"
        ) from error
    # `from tensorflow.keras import ...` searches these paths, set when TensorFlow loaded.
    for _, module, version in namespaces():
        folder = os.path.join(os.path.dirname(tf_keras.__file__), "api", f"_v{version}")
        legacy = os.path.join(folder, "keras", "__internal__", "legacy")
        module.__path__ = [folder, *([legacy] if version == 1 else []), *module.__path__]
