"""Has XLA compile a training step, apart from the ops that it would compile anew for each batch."""

import collections
import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import op_callbacks

from .internals import is_in_control_flow

_v1 = tf.compat.v1
# The beginnings of the types of ops whose results' shapes follow from a batch's values.
_SIZED_BY_VALUES = (
    "DenseToDenseSetOperation",
    "DeserializeSparse",
    "DynamicPartition",
    "ListDiff",
    "NonMaxSuppression",
    "RaggedTensorFromVariant",
    "SparseFillEmptyRows",
    "StringSplit",
    "Unique",
    "Where",
)
_MOST_SHAPES = 20
_SHAPES_SHOWN = 3
_TENSORS_SHOWN = 5
_log = logging.getLogger("input_gen")


def turn_on(config: Any) -> None:
    """Sets a session's `ConfigProto` to compile. Beside a GPU, the CPU's ops are left alone."""
    options = config.graph_options.optimizer_options
    options.global_jit_level = options.ON_1
    has_gpu = config.device_count.get("GPU", 1) and tf.config.get_visible_devices("GPU")
    options.cpu_global_jit = not has_gpu


def compiled(spec: Any, features: Any, labels: Any) -> Any:
    """The same `EstimatorSpec`. In training, it has a hook that chooses what is compiled."""
    if spec.mode != "train":
        return spec
    step = tf.group(spec.train_op, spec.loss)
    names = dict(itertools.chain(_named("features", features), _named("labels", labels)))
    return spec._replace(training_hooks=(*spec.training_hooks, _Compiling(step, names)))


@contextlib.contextmanager
def left_uncompiled() -> Iterator[None]:
    """Around an `input_fn`. A session on a CPU would compile its dataset's functions too.

    Their shapes change with each batch, and their results must not depend on `jit`. A function
    cannot be changed once it is traced, so each op is marked as it is made.
    """

    def mark(_type: str, _inputs: Any, _attrs: Any, outputs: Any, **where: Any) -> None:
        if outputs and where.get("graph"):
            _leave_out(outputs[0].op)

    op_callbacks.add_op_callback(mark)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(mark)


def compile_the_process() -> None:
    """For `run --jit`: every session and `tf.function` compiles, apart from Estimators' inputs."""
    start_session = BaseSession.__init__
    estimator = _v1.estimator.Estimator
    call_model_fn = estimator._call_model_fn

    @functools.wraps(start_session)
    def with_jit(self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
        own = _v1.ConfigProto()
        own.CopyFrom(config or tf.__internal__.eager_context.get_config())
        turn_on(own)
        start_session(self, target, graph, own)

    @functools.wraps(call_model_fn)
    def compiling_model_fn(self: Any, features: Any, labels: Any, mode: str, config: Any) -> Any:
        return compiled(call_model_fn(self, features, labels, mode, config), features, labels)

    tf.config.optimizer.set_jit("autoclustering")
    BaseSession.__init__ = with_jit
    estimator._call_model_fn = compiling_model_fn
    for kind in (estimator, _v1.estimator.tpu.TPUEstimator):
        kind._call_input_fn = left_uncompiled()(kind._call_input_fn)


class _Compiling(_v1.train.SessionRunHook):  # type: ignore[name-defined]
    """Keeps ops out of XLA's clusters, and warns if the others meet ever new shapes.

    Args:
        names: Those of the batch's tensors, by their names in the graph.
    """

    def __init__(self, step: tf.Operation, names: Mapping[str, str]) -> None:
        self._step = step
        self._names = names
        self._seen: set[tuple[int, ...]] = set()

    def begin(self) -> None:
        needed = _reached([self._step], _inputs_of)
        sized = [op for op in needed if op.type.startswith(_SIZED_BY_VALUES)]
        erratic = {op for op in _reached(sized, _consumers_of) if not _is_static(op)}
        # XLA has random numbers of its own, so a run would depend on what it had compiled so far.
        chosen = {op for op in needed - erratic if not _is_random(op)}
        ops = self._step.graph.get_operations()
        for op in ops:
            if op not in chosen:
                _leave_out(op)

        self._watched = [x for op in ops if op in chosen for x in _newly_varying(op)]
        self._sizes = []
        if self._watched:
            with tf.device("/device:CPU:0"):
                self._sizes = tf.concat(list(map(_shape_of, self._watched)), axis=0)

    def before_run(self, run_context: Any) -> Any:
        return _v1.train.SessionRunArgs(self._sizes)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._watched and len(self._seen) < _MOST_SHAPES:
            self._seen.add(tuple(run_values.results.tolist()))
            if len(self._seen) == _MOST_SHAPES:
                self._warn()

    def _warn(self) -> None:
        ends = np.cumsum([tensor.shape.rank for tensor in self._watched])
        shapes = collections.defaultdict(set)
        for sizes in self._seen:
            for tensor, shape in zip(self._watched, np.split(sizes, ends[:-1]), strict=True):
                shapes[self._names.get(tensor.name, tensor.name)].add(tuple(shape.tolist()))
        causes = [
            f"{name} has had {', '.join(map(str, sorted(own)[:_SHAPES_SHOWN]))}"
            for name, own in shapes.items()
            if len(own) > 1
        ]
        _log.warning(
            "XLA compiles the step anew for each shape, and has met %d so far: %s. That may be "
            "slower than not compiling. Give lists a max_shape, use Pack or Bucket, or turn jit "
            "off.",
            len(self._seen),
            "; ".join(causes[:_TENSORS_SHOWN]),
        )


def _leave_out(op: tf.Operation) -> None:
    op._set_attr("_XlaCompile", _v1.AttrValue(b=False))


def _named(name: str, value: Any) -> Iterable[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _named(f"{name}[{key!r}]", item)
    elif isinstance(value, tf.Tensor):
        yield value.name, name


def _reached(
    starts: Iterable[tf.Operation], neighbours: Callable[[tf.Operation], Iterable[tf.Operation]]
) -> set[tf.Operation]:
    found: set[tf.Operation] = set()
    latest = set(starts)
    while latest:
        found |= latest
        latest = {other for op in latest for other in neighbours(op)} - found
    return found


def _inputs_of(op: tf.Operation) -> list[tf.Operation]:
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def _consumers_of(op: tf.Operation) -> list[tf.Operation]:
    return [consumer for tensor in op.outputs for consumer in tensor.consumers()]


def _is_static(op: tf.Operation) -> bool:
    return all(tensor.shape.is_fully_defined() for tensor in (*op.inputs, *op.outputs))


def _is_random(op: tf.Operation) -> bool:
    return "Random" in op.type or "TruncatedNormal" in op.type


def _newly_varying(op: tf.Operation) -> list[tf.Tensor]:
    """The results that have more axes of unknown size than any input. Others follow from those."""
    if is_in_control_flow(op) or not op.graph.is_fetchable(op):
        return []
    most = max(map(_unknown_axes, op.inputs), default=0)
    numbers = (x for x in op.outputs if x.dtype.is_numpy_compatible and x.dtype != tf.string)
    return [x for x in numbers if x.shape.rank and x.consumers() and _unknown_axes(x) > most]


def _unknown_axes(tensor: tf.Tensor) -> int:
    if tensor.shape.rank is None:
        return 0
    return int(tensor.shape.as_list().count(None))


def _shape_of(tensor: tf.Tensor) -> tf.Tensor:
    with tf.device(tensor.device):  # So that only the shape leaves the device.
        return tf.shape(tensor)
