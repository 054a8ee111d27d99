"""Under `--tf1`, `keras`, `tensorflow.python.keras` and `tf.keras` are one Keras, as they were.

Today the first has optimizers that need eager execution, and the second is a broken copy.
"""

import contextlib
import importlib
import re
import sys
from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf

_OLD_NAME = re.compile(r"(keras|tensorflow\.python\.keras)((?:\..+)?)")
_PUBLIC = "tensorflow.compat.v1.keras"


def prepare() -> None:
    keras = importlib.import_module(_PUBLIC)
    vars(sys.modules["tensorflow.python"])["keras"] = keras
    keras.__version__ = "2.2.4-tf"  # type: ignore[attr-defined]
    keras.Sequential.predict_proba = keras.Sequential.predict
    keras.Sequential.predict_classes = _predict_classes


def private_package() -> str:
    return str(tf.keras.Model.__module__.partition(".")[0]) + ".src"


def imported(name: str, wanted: Sequence[str]) -> Any:
    """What `__import__` should give for an old name of Keras, or else `None`."""
    old = _OLD_NAME.fullmatch(name)
    if not old:
        return None
    if not wanted:  # The statement goes on from here by attributes.
        return sys.modules[_PUBLIC if old[1] == "keras" else "tensorflow"]
    for package in (_PUBLIC, private_package()):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(package + old[2])
            for each in (x for x in wanted if x != "*" and not hasattr(module, x)):
                importlib.import_module(f"{module.__name__}.{each}")
            return module
    return None


def _predict_classes(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
    scores = model.predict(x, batch_size=batch_size, verbose=verbose)
    if scores.shape[-1] > 1:
        return scores.argmax(axis=-1)
    return (scores > 0.5).astype("int32")
