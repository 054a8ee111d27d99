"""`GraphFunction`: runs a function of tensors on NumPy columns, as one more step of a task.

This is how a user's `Filter` or `Map` runs. Only making one of these loads TensorFlow.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.stacking import stacked
from input_gen.engine.columns.stacks import stack_specs_of_columns
from input_gen.engine.columns.strings import Strings
from input_gen.engine.columns.varying import Varying
from input_gen.errors import DataError
from input_gen.lazy import tf
from input_gen.order.offsets import offsets_of
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.schema import Columns, Specs
from input_gen.tf.graphs import (
    ancestors,
    compile_eagerly,
    compile_op,
    message_of,
    sketch,
    untraced,
)
from input_gen.tf.handover import Handover
from input_gen.tf.user_code import EAGER_RESOURCES


class _Strings(NamedTuple):
    """Strings on their way out of the graph, which would else each become a Python object."""

    data: Any
    lengths: Any


class GraphFunction:
    """It is traced at once, and compiled at its first call, for a session of its own.

    Args:
        function: From columns of tensors to whatever tracing has found out, and a dict of tensors.
        specs: Those of the columns, with none that keeps anything beside it.
        empty: The columns, without rows.

    Attributes:
        found: What tracing has found out.
        keys: The columns that it reads. A call needs only those.
        empty: What a call would give for no rows.
    """

    def __init__(
        self, function: Callable[[Columns], tuple[Any, Any]], specs: Specs, empty: Columns
    ) -> None:
        self._function = untraced(function)
        self._specs = specs
        self._empty_columns = empty
        self._lock = threading.Lock()
        self._run: Callable[[Columns], Any] | None = None
        is_eager = tf.compat.v1.executing_eagerly_outside_functions()
        with sketch():
            columns = self._placeholders()
            self.found, results = self._function(dict(columns))
            used = ancestors(results)
            # No session can reach a table that a plain loop has made.
            self._is_eager = is_eager and bool(tf.compat.v1.get_collection(EAGER_RESOURCES))
        self.keys = [
            key
            for key, column in columns.items()
            if any(leaf.op in used for leaf in tf.nest.flatten(column))
        ]
        self.empty = tf.nest.map_structure(_without_rows, results)

    def __call__(self, columns: Columns) -> Any:
        with self._lock:
            if self._run is None:
                self._run = self._compiled()
        try:
            return _as_columns(self._run(columns))
        except tf.errors.OpError as error:
            raise DataError(message_of(error)) from None
        except UnicodeDecodeError as error:  # The op's message quotes bytes that are no text.
            raise DataError(error.object.decode(errors="replace").partition("\n")[0]) from None

    def _placeholders(self) -> Columns:
        def placeholder(values: Any) -> tf.Tensor:
            dtype = tf.string if isinstance(values, Strings) else values.dtype
            return tf.compat.v1.placeholder(dtype, [None, *values.shape[1:]])

        return dict(tf.nest.map_structure(placeholder, self._empty_columns))

    def _compiled(self) -> Callable[[Columns], Any]:
        specs = {key: self._specs[key] for key in self.keys}
        stack_specs = stack_specs_of_columns(specs, self._empty_columns)
        handover = Handover(stack_specs)

        def graph(*tensors: tf.Tensor) -> Any:
            _, results = self._function(self._placeholders() | handover.unpack(tensors))
            return tf.nest.map_structure(_on_its_way_out, results)

        if self._is_eager:
            run = compile_eagerly(graph, *handover.spec)
        else:
            run = compile_op(graph, *handover.spec)
        return lambda columns: run(*handover.pack(stacked(columns, stack_specs)))


def _without_rows(tensor: Any) -> Any:
    if not isinstance(tensor, tf.Tensor):
        return None
    shape = [0, *(size or 0 for size in tensor.shape[1:].as_list())]
    return ops.constant(np.zeros(shape, numpy_dtype(tensor.dtype)))


def _on_its_way_out(tensor: Any) -> Any:
    if not (isinstance(tensor, tf.Tensor) and tensor.dtype == tf.string):
        return tensor
    return _Strings(tf.strings.reduce_join(tf.reshape(tensor, [-1])), tf.strings.length(tensor))


def _as_columns(fetched: Any) -> Any:
    if isinstance(fetched, Mapping):
        return {key: _as_columns(value) for key, value in fetched.items()}
    if isinstance(fetched, Varying):
        return fetched._replace(values=_as_columns(fetched.values))
    if not isinstance(fetched, _Strings):
        return fetched
    lengths = fetched.lengths.astype(np.int64)
    starts = offsets_of(lengths.ravel())[:-1].reshape(lengths.shape)
    return Strings(np.frombuffer(fetched.data, np.uint8), starts, lengths)
