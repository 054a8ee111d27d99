"""Mends what newer libraries have broken between them and the estimator."""

import functools
import importlib
from typing import Any

from .moved import redirect


def mend() -> None:
    _take_pandas_strings()
    # TensorFlow's batch norm, which `tf_slim` uses, looks for Keras 2's where it no longer is.
    for keras in ("tf_keras", "keras"):
        redirect({f"{keras}.legacy_tf_layers": f"{keras}.src.legacy_tf_layers"})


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
