"""Mends what newer libraries have broken between them and the estimator."""

import functools
import importlib
import operator
import sys
from types import ModuleType
from typing import Any

import tensorflow as tf

from .moved import redirect

# `tf_slim` and old programs take these from private modules that no longer have them. Each is
# given by its path in `tf.compat.v1`, after its old name if that is another.
_PRIVATE_NAMES = {
    "framework.graph_util": "graph_util.convert_variables_to_constants",
    "framework.ops": "IndexedSlices Tensor _TensorLike=Tensor register_tensor_conversion_function",
    "ops.array_ops": "stack unstack",
    "ops.control_flow_ops": "Assert case cond while_loop",
    "ops.variable_scope": "variable=Variable",
    "pywrap_tensorflow": "train.NewCheckpointReader",
}
_TRACKING = "tensorflow.python.training.tracking"
_TRACKED = {
    "base": "trackable.base",
    "data_structures": "trackable.data_structures",
    "graph_view": "checkpoint.graph_view",
    "layer_utils": "trackable.layer_utils",
    "python_state": "trackable.python_state",
    "tracking": "trackable.autotrackable",
    "util": "checkpoint.checkpoint",
}


def mend() -> None:
    _take_pandas_strings()
    for module, names in _PRIVATE_NAMES.items():
        own = vars(importlib.import_module(f"tensorflow.python.{module}"))
        for name in names.split():
            old, _, new = name.rpartition("=")
            own.setdefault(old or new.split(".")[-1], operator.attrgetter(new)(tf.compat.v1))
    _supply_tracking()
    # TensorFlow now knows a dense tensor by its methods.
    ops = vars(sys.modules["tensorflow.python.framework.ops"])
    ops.setdefault("register_dense_tensor_like_type", lambda tensor_type: None)
    # TensorFlow's batch norm, which `tf_slim` uses, looks for Keras 2's where it no longer is.
    for keras in ("tf_keras", "keras"):
        redirect({f"{keras}.legacy_tf_layers": f"{keras}.src.legacy_tf_layers"})


def _supply_tracking() -> None:
    package = sys.modules[_TRACKING] = ModuleType(_TRACKING)
    package.__path__ = []
    vars(sys.modules["tensorflow.python.training"])["tracking"] = package
    redirect({f"{_TRACKING}.{old}": f"tensorflow.python.{new}" for old, new in _TRACKED.items()})


def _take_pandas_strings() -> None:
    """pandas 3 gives text a dtype of its own, and `pandas_input_fn` knows only NumPy's."""
    feeding: Any = importlib.import_module(
        "tensorflow_estimator.python.estimator.inputs.queues.feeding_functions"
    )
    usual = feeding._enqueue_data

    @functools.wraps(usual)
    def enqueue_data(data: Any, *args: Any, **kwargs: Any) -> Any:
        if feeding.HAS_PANDAS and isinstance(data, feeding.pd.DataFrame):
            text = feeding.pd.StringDtype
            data = data.astype({k: object for k, x in data.dtypes.items() if isinstance(x, text)})
            if isinstance(data.index.dtype, text):
                data = data.set_axis(data.index.astype(object))
        return usual(data, *args, **kwargs)

    feeding._enqueue_data = enqueue_data
