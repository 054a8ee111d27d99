"""`--tf1`: gives a whole process the top level and the behaviour of TensorFlow 1.15."""

import builtins
import collections
import collections.abc
import importlib
import sys
from types import ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.python.util import deprecation

from . import contrib, old_keras
from .moved import redirect

# These are written for the installed TensorFlow, so `import tensorflow` must still give them that.
_WRITTEN_FOR_VERSION_2 = {
    *("tensorflow", "tensorflow_estimator", "tensorboard", "keras", "tf_keras", "tf_slim", "gin"),
    *("tensorflow_datasets", "tensorflow_hub", "tensorflow_probability", "tensorflow_text"),
    *("input_gen", "input_gen_models", __name__.partition(".")[0]),
}
_VERSION = "1.15.5"  # Programs choose by it between the two top levels.


def enable() -> None:
    v1 = importlib.import_module("tensorflow.compat.v1")
    with deprecation.silence():
        v1.disable_v2_behavior()
    top = sys.modules["tensorflow"] = _top_level(v1)
    _alias_packages(v1)
    top.contrib = v1.contrib = tf.compat.v1.contrib = contrib.install()  # type: ignore[attr-defined]
    top.pywrap_tensorflow = importlib.import_module("tensorflow.python.pywrap_tensorflow")
    old_keras.prepare()
    _import_by_importer(top)
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, getattr(collections.abc, name))  # Python 3.9 had them.


def _top_level(v1: ModuleType) -> Any:
    top = ModuleType("tensorflow")
    same = ("__file__", "__path__", "__spec__", "__package__", "compat")
    vars(top).update({name: getattr(tf, name) for name in same})

    def of_version_1(name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(v1) if not each.startswith("_")]
        # Code within TensorFlow also reaches its private packages through the top level.
        found = getattr(v1, name, sys.modules.get(f"tensorflow.{name}", top))
        if found is top:
            raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")
        return found

    vars(top).update(__version__=_VERSION, VERSION=_VERSION, __getattr__=of_version_1)
    vars(top).update(__dir__=lambda: sorted({*dir(v1), *vars(top)}))
    return top


def _alias_packages(v1: ModuleType) -> None:
    """For `import tensorflow.gfile` and the like. `lite` and `compat` hold more than version 1."""
    names = {name for name in dir(v1) if isinstance(vars(v1).get(name), ModuleType)}
    names = {x for x in names | {"estimator", "keras"} if x[0] != "_"} - {"compat", "lite"}
    for name in list(sys.modules):
        if name.startswith("tensorflow.") and name.split(".")[1] in names:
            del sys.modules[name]
    redirect({f"tensorflow.{name}": f"tensorflow.compat.v1.{name}" for name in names})
    sys.modules["tensorflow.flags"] = v1.flags


def _import_by_importer(top: ModuleType) -> None:
    usual = builtins.__import__

    def by_importer(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        is_old = str((globals or {}).get("__name__")).split(".")[0] not in _WRITTEN_FOR_VERSION_2
        if is_old and not level and (keras := old_keras.imported(name, fromlist or ())):
            return keras
        found = usual(name, globals, locals, fromlist, level)
        if found is top and not is_old:
            return tf
        return found

    builtins.__import__ = by_importer
