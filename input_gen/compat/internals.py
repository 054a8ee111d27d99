"""What the trainer must know of estimators and graphs, and cannot learn by their public names."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def model_fn_in(estimator: Any) -> Callable[..., Any]:
    """The function that an Estimator was made with. A `TPUEstimator` keeps it in a wrapper."""
    if hasattr(estimator.config, "tpu_config") and hasattr(estimator, "_ctx"):
        return inspect.getclosurevars(estimator._model_fn).nonlocals["model_fn"]
    return estimator._model_fn


def warm_start_of(estimator: Any) -> Any:
    return estimator._warm_start_settings


def tpu_batch_size(estimator: Any, mode: str) -> int | None:
    """What a `TPUEstimator` would tell an `input_fn`. Other Estimators have none."""
    return getattr(getattr(estimator, "_ctx", None), f"_{mode}_batch_size", None)


def tpu_master_of(estimator: Any) -> str | None:
    uses_tpu = getattr(getattr(estimator, "_ctx", None), "_use_tpu", False)
    if uses_tpu:
        return estimator.config.master or None
    return None


def tpu_shape(estimator: Any) -> tuple[int, int]:
    """The hosts and the cores of a `TPUEstimator`'s system."""
    with estimator._ctx.with_mode("eval") as context:
        if context.is_running_on_cpu():
            return (1, 1)
        return (context.num_hosts, context.num_replicas)


def has_tpu_kernels() -> bool:
    """Whether this build has the op with which a `TPUEstimator` starts a TPU."""
    from tensorflow.python.framework import kernels

    return bool(kernels.get_registered_kernels_for_op("ConfigureDistributedTPU").kernel)


def tpu_cores_at(address: str, seconds: float) -> int:
    """Asks as a `TPUEstimator` does, but not for a whole day. `ValueError` if nothing answers."""
    from tensorflow.python.tpu import tpu_system_metadata as asking

    usual = asking._PINGING_MASTER_TIMEOUT_IN_MS, asking._RETRY_TIMES
    asking._PINGING_MASTER_TIMEOUT_IN_MS = int(seconds * 1000)
    asking._RETRY_TIMES = 0
    try:
        with tf.Graph().as_default():
            return int(asking._query_tpu_system_metadata(address).num_cores)
    finally:
        asking._PINGING_MASTER_TIMEOUT_IN_MS, asking._RETRY_TIMES = usual


def layers_in(network: Any) -> list[Any]:
    """A Keras layer and all within it, also the input layer that a `Sequential` hides."""
    return list(network._flatten_layers())


def is_in_control_flow(op: tf.Operation) -> bool:
    """Whether it lies in a branch or a loop of TensorFlow 1's kind, as all on a TPU does."""
    return op._get_control_flow_context() is not None


def reroute(old: tf.Tensor, new: tf.Tensor) -> None:
    """Has every op that reads one tensor read the other."""
    for op in set(old.consumers()):
        for index in [at for at, given in enumerate(op.inputs) if given is old]:
            op._update_input(index, new)


def saved_name(variable: tf.Variable) -> tuple[str, bool]:
    """Its name in a checkpoint, and whether it is only a slice of what has that name."""
    part = getattr(variable, "_save_slice_info", None)
    if part:
        return (part.full_name, True)
    return (variable.name.rpartition(":")[0], False)


def run_after(op: tf.Operation, earlier: tf.Operation) -> None:
    """A control dependency for an op that is already in the graph."""
    op._add_control_input(earlier)


def is_op_determinism_enabled() -> bool:
    from tensorflow.python.framework import config

    return bool(config.is_op_determinism_enabled())


@contextlib.contextmanager
def op_determinism() -> Iterator[None]:
    """Within it, ops give the same bits each time. TensorFlow has no public way back."""
    from tensorflow.python.framework import config

    was_enabled = config.is_op_determinism_enabled()
    config.enable_op_determinism()
    try:
        yield
    finally:
        if not was_enabled:
            config.disable_op_determinism()


def sent_ahead(dataset: tf.data.Dataset, host: str, device: str) -> tuple[Any, tf.Operation]:
    """The next element on a device, as a strategy gets it, and the op that starts the iterator."""
    from tensorflow.python.data.ops.multi_device_iterator_ops import MultiDeviceIterator

    iterator = MultiDeviceIterator(dataset, [device], max_buffer_size=2, source_device=host)
    return iterator.get_next()[0], iterator.initializer


def own_initializer(variable: Any) -> Any:
    """The op that initializes a variable. A warm start puts another in its place."""
    return variable._initializer_op
