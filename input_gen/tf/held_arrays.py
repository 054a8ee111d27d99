"""Large arrays that a serving graph looks things up in, such as a side table's columns.

A constant is copied many times as a graph loads. So an export keeps each array in a variable.
"""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from input_gen.errors import SpecError
from input_gen.io.fingerprints import of_values
from input_gen.lazy import tf
from input_gen.tf.graphs import ancestors

_MOST_BYTES_IN_A_GRAPH = 3 * 2**29
_COLLECTION = ("input_gen_held",)  # One whose key is no string is not saved.
_current = contextvars.ContextVar["HeldArrays | None"]("held arrays", default=None)


class HeldArrays:
    """One variable for each different array. No checkpoint of the model has them."""

    def __init__(self) -> None:
        self._variables: dict[str, tuple[tf.Variable, np.ndarray]] = {}

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def read(self, array: np.ndarray) -> tf.Tensor:
        digest = _digest_of(array)
        if digest not in self._variables:
            name = f"side_tables/{digest}"
            first = tf.compat.v1.placeholder(tf.as_dtype(array.dtype), array.shape)
            variable = tf.compat.v1.Variable(
                first, trainable=False, collections=[_COLLECTION], name=name, use_resource=True
            )
            self._variables[digest] = variable, array
        # Gathering from the variable itself would have TensorFlow copy it first.
        return self._variables[digest][0].read_value()

    def fill(self, session: tf.compat.v1.Session, outputs: Any) -> None:
        """Comes after the model is restored. Those that `outputs` need are saved with its own."""
        needed = ancestors(outputs)
        for variable, array in self._variables.values():
            if variable.op in needed:
                session.run(variable.initializer, {variable.initial_value: array})
                session.graph.add_to_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES, variable)


def held(array: np.ndarray) -> tf.Tensor:
    """An Estimator's own export restores every variable, so there it must be a constant."""
    arrays = _current.get()
    if arrays:
        return arrays.read(array)
    if array.nbytes > _MOST_BYTES_IN_A_GRAPH:
        raise SpecError(
            "An Estimator's own export holds a side table of at most 1.5 GB. Use input_gen.export."
        )
    return tf.constant(array)


def _digest_of(array: np.ndarray) -> str:
    if array.dtype.hasobject:
        content = of_values(array)
    else:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        content = hashlib.sha256(data).hexdigest()
    return of_values(array.dtype.name, list(array.shape), content)[:16]
