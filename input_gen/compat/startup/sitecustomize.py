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

_FOLDER = os.path.dirname(__file__)
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))
_BRIDGE = "_input_gen_bridge"
_IS_VERSION_1 = os.environ.get("INPUT_GEN_TF1") == "1"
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


class _AfterNumPy(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name == "numpy" and (spec := importlib.machinery.PathFinder.find_spec(name)):
            spec.loader = self
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.meta_path.remove(self)
        del sys.modules["numpy"]
        numpy = importlib.import_module("numpy")
        _load("_input_gen_numpy_names", os.path.join(_FOLDER, "numpy_names.py")).restore(numpy)


def _load(name: str, path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_bridge() -> None:
    # TensorFlow 2.15's own Keras is Keras 2. Newer lines would load Keras 3 as they start.
    if not importlib.import_module("importlib.metadata").version("keras").startswith("2."):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    _load(_BRIDGE, os.path.join(os.path.dirname(_FOLDER), "__init__.py"))
    programs = importlib.import_module(f"{_BRIDGE}.programs")
    programs.prepare(is_version_1=_IS_VERSION_1, jit=os.environ.get("INPUT_GEN_JIT") == "1")


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


_load("_input_gen_startup_lines", os.path.join(_PACKAGE, "startup_lines.py")).drop_when_imported()
sys.meta_path[:0] = _BeforeTensorFlow(), _AfterNumPy()
_run_the_one_that_this_hides()
_load("_input_gen_advice", os.path.join(_FOLDER, "advice.py")).install(is_version_1=_IS_VERSION_1)
