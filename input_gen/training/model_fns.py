"""Calls a `model_fn` or an `input_fn` as an Estimator would, also those of a `TPUEstimator`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from input_gen.arguments import call_with
from input_gen.lazy import tf
from input_gen.tf.columns.layouts import row_count, stated_rows

ModelFn = Callable[..., Any]


def call_model_fn(
    model_fn: ModelFn, features: Any, labels: Any, mode: str, params: Any, config: Any
) -> Any:
    is_tpu_estimator = hasattr(config, "tpu_config")
    if type(params) is dict and not is_tpu_estimator:
        params = _with_tpu_defaults(params, features)
    spec = call_with(
        model_fn, features=features, labels=labels, mode=mode, params=params, config=config
    )
    is_for_tpu = isinstance(spec, tf.compat.v1.estimator.tpu.TPUEstimatorSpec)
    if is_for_tpu and not is_tpu_estimator:
        return spec.as_estimator_spec()
    return spec


def as_written(model_fn: ModelFn) -> ModelFn:
    """Runs it under a strategy as on one device: Keras has AutoGraph rewrite its layers' calls.

    A strategy would have it rewrite all that a `model_fn` calls, which takes seconds.
    """
    autograph = tf.__internal__.autograph
    call = autograph.tf_convert(
        call_model_fn, autograph.control_status_ctx(), convert_by_default=False
    )

    def unconverted(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        return call(model_fn, features, labels, mode, params, config)

    return unconverted


def call_input_fn(
    input_fn: Callable[..., Any], params: Any, config: Any, mode: str, input_context: Any
) -> Any:
    context = {"input_context": input_context} if input_context else {}
    return call_with(input_fn, params=params, config=config, mode=mode, **context)


def as_named(predictions: Any) -> Mapping[str, tf.Tensor]:
    if isinstance(predictions, Mapping):
        return predictions
    return {"outputs": predictions}


def _with_tpu_defaults(params: dict[str, Any], features: Any) -> dict[str, Any]:
    """The same items. Asked by name, it also gives the two that a `TPUEstimator` adds."""

    class Params(dict[str, Any]):
        def __missing__(self, key: str) -> Any:
            if key == "use_tpu":
                return False
            if key == "batch_size":
                rows = stated_rows(tf.nest.flatten(features)[0])
                return rows or tf.cast(row_count(features), tf.int32)
            raise KeyError(key)

        def __reduce__(self) -> tuple[Any, ...]:
            return dict, (dict(self),)

    return Params(params)
