"""Makes a model's random numbers, such as dropout's, follow from the seed and the step.

A random op starts its stream anew in each session. So a resumed run would differ from an unbroken
one, and would drop the same units again after each evaluation.
"""

from typing import Any

import tensorflow as tf

from input_gen.compat.internals import is_in_control_flow, reroute
from input_gen.order.seeds import derive
from input_gen.training.variables import copies_of

_v1 = tf.compat.v1
_STATELESS = {
    "RandomUniform": tf.raw_ops.StatelessRandomUniform,
    "RandomUniformInt": tf.raw_ops.StatelessRandomUniformInt,
    "RandomStandardNormal": tf.raw_ops.StatelessRandomNormal,
    "TruncatedNormal": tf.raw_ops.StatelessTruncatedNormal,
}


class RandomnessByStep(tf.compat.v1.train.SessionRunHook):
    """`stream` tells apart the hosts that must draw other numbers."""

    def __init__(self, seed: int, stream: int) -> None:
        self._seed = seed
        self._stream = stream

    def begin(self) -> None:
        graph = _v1.get_default_graph()
        self._step = _v1.train.get_global_step()
        ops = [x for x in graph.get_operations() if x.type in _STATELESS]
        starting = _ops_that_initialize() if ops else set()
        ops = [x for x in ops if x not in starting and not is_in_control_flow(x)]
        self._count = _v1.placeholder_with_default(tf.zeros([], tf.int64), []) if ops else None
        # An op's own seed depends on how many ops the input has. Only equal seeds must stay equal.
        numbers: dict[Any, int] = {}
        for op in ops:
            number = numbers.setdefault((op.get_attr("seed"), op.get_attr("seed2")), len(numbers))
            with tf.device(op.device):
                seed = tf.stack([derive(self._seed, self._stream, number), self._count])
                reroute(op.outputs[0], _stateless(op, seed))

    def after_create_session(self, session: Any, coord: Any) -> None:
        # Runs are counted from here, as gradients may be gathered over many of them for one step.
        self._next = int(session.run(self._step))

    def before_run(self, run_context: Any) -> Any:
        if self._count is None:
            return None
        self._next += 1
        return _v1.train.SessionRunArgs([], {self._count: self._next})


def _stateless(op: tf.Operation, seed: tf.Tensor) -> tf.Tensor:
    (shape, *bounds) = op.inputs
    (output,) = op.outputs
    others = dict(zip(("minval", "maxval"), bounds, strict=False)) or {"dtype": output.dtype}
    return _STATELESS[op.type](shape=shape, seed=seed, **others)


def _ops_that_initialize() -> set[tf.Operation]:
    variables = (*_v1.global_variables(), *_v1.local_variables())
    waiting = [copy.initializer for variable in variables for copy in copies_of(variable)]
    found = set()
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [given.op for given in op.inputs]
    return found
