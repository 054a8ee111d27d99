"""`input-gen run` has Python load this at its start, in a program and in those that it starts.

It waits for the program to import TensorFlow, so that settings made before that take effect. Then
it loads the bridge alone, as the rest of input-gen would add names to the program's gin.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

_FOLDER, _BRIDGE = os.path.dirname(__file__), "_input_gen_bridge"
_USERS_OF_TENSORFLOW = ("keras", "tensorflow", "tensorflow_estimator", "tf_keras")


class _BeforeTensorFlow(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        find = importlib.machinery.PathFinder.find_spec
        # A program may start another Python, which has a TensorFlow of its own and no estimator.
        if name in _USERS_OF_TENSORFLOW and find("tensorflow_estimator") and (spec := find(name)):
            spec.loader = self
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.meta_path.remove(self)
        del sys.modules[module.__name__]
        _load_bridge()
        importlib.import_module(module.__name__)


def _load_bridge() -> None:
    # TensorFlow 2.15's own Keras is Keras 2. Newer lines would load Keras 3 as they start.
    if not importlib.import_module("importlib.metadata").version("keras").startswith("2."):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    path = os.path.join(os.path.dirname(_FOLDER), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location(_BRIDGE, path)
    sys.modules[_BRIDGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_BRIDGE])
    importlib.import_module(f"{_BRIDGE}.programs").prepare()


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    if (spec := importlib.machinery.PathFinder.find_spec(__name__)) and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.meta_path.insert(0, _BeforeTensorFlow())
_run_the_one_that_this_hides()
