"""What `import tensorflow` gives: version 1, except to the libraries that need version 2."""

import builtins
import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.util import deprecation

from .. import contrib
from ..moved import redirect
from . import keras_modules

# These are written for the installed TensorFlow, so `import tensorflow` must still give them that.
_WRITTEN_FOR_VERSION_2 = {
    *("tensorflow", "tensorflow_estimator", "tensorboard", "keras", "tf_keras", "tf_slim", "gin"),
    *("tensorflow_datasets", "tensorflow_hub", "tensorflow_probability", "tensorflow_text"),
    "etils",  # TensorFlow Datasets imports through it.
    *("input_gen", "input_gen_models", __name__.partition(".")[0]),
}
_VERSION = "1.15.5"  # Programs choose by it between the two top levels.


def install() -> None:
    v1 = importlib.import_module("tensorflow.compat.v1")
    with deprecation.silence():
        v1.disable_v2_behavior()
    top = sys.modules["tensorflow"] = _top_level(v1)
    _alias_packages(v1)
    top.contrib = v1.contrib = tf.compat.v1.contrib = contrib.install()  # type: ignore[attr-defined]
    top.pywrap_tensorflow = importlib.import_module("tensorflow.python.pywrap_tensorflow")
    _import_by_importer(top)


def _top_level(v1: ModuleType) -> Any:
    top = ModuleType("tensorflow")
    same = ("__file__", "__path__", "__spec__", "__package__")
    vars(top).update({name: getattr(tf, name) for name in same})

    def of_version_1(name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(v1) if not each.startswith("_")]
        if name == "Tensor":
            return _tensor_class()
        # Code within TensorFlow also reaches its private packages through the top level.
        found = getattr(v1, name, sys.modules.get(f"tensorflow.{name}", top))
        if found is top:
            raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")
        return found

    vars(top).update(__version__=_VERSION, VERSION=_VERSION, __getattr__=of_version_1)
    vars(top).update(__dir__=lambda: sorted({*dir(v1), *vars(top)}))
    vars(top).update(compat=_compat_with(top))
    return top


def _compat_with(top: ModuleType) -> ModuleType:
    compat = ModuleType("tensorflow.compat")
    vars(compat).update(vars(tf.compat), v1=top, __getattr__=functools.partial(getattr, tf.compat))
    return compat


def _tensor_class() -> Any:
    """A graph's tensors are now of a subclass, which `type(x) is tf.Tensor` would not find."""
    if tf.executing_eagerly() or tf.compat.v1.executing_eagerly_outside_functions():
        return tf.Tensor
    return ops.SymbolicTensor


def _alias_packages(v1: ModuleType) -> None:
    """For `import tensorflow.gfile` and the like. `lite` and `compat` hold more than version 1."""
    names = {name for name in dir(v1) if isinstance(vars(v1).get(name), ModuleType)}
    names = {x for x in names | {"estimator", "keras"} if x[0] != "_"} - {"compat", "lite"}
    for name in list(sys.modules):
        if name.startswith("tensorflow.") and name.split(".")[1] in names:
            del sys.modules[name]
    redirect({f"tensorflow.{name}": f"tensorflow.compat.v1.{name}" for name in names})
    sys.modules["tensorflow.flags"] = v1.flags


def _import_by_importer(top: Any) -> None:
    usual = builtins.__import__
    usual_by_name = importlib.import_module

    def for_importer(found: Any, importer: Any) -> Any:
        if not _is_old(importer):
            return tf if found is top else found
        if found is tf.compat or found is sys.modules.get("tensorflow.compat"):
            return top.compat
        return found

    def by_importer(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        keras = None
        if _is_old(globals) and not level:
            keras = keras_modules.imported(name, fromlist or ())
        return keras or for_importer(usual(name, globals, locals, fromlist, level), globals)

    @functools.wraps(usual_by_name)
    def import_module(name: str, package: str | None = None) -> ModuleType:
        """TensorFlow Datasets imports in this way."""
        return for_importer(usual_by_name(name, package), sys._getframe(1).f_globals)

    builtins.__import__ = by_importer
    importlib.import_module = import_module


def _is_old(importer: Any) -> bool:
    return str((importer or {}).get("__name__")).split(".")[0] not in _WRITTEN_FOR_VERSION_2
