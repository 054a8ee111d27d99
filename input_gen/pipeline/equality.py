"""Makes `==` and `!=` on tensors compare values in users' code, as they do in eager programs.

In an Estimator's graph they test identity, so `x == 0` is plain `False`. AutoGraph can rewrite
them, but only where it finds the source, which lambdas, notebooks and `python -c` often lack.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# These rely on identity when they find themselves in such a graph.
_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "tf_slim")

_by_value = contextvars.ContextVar("by_value", default=False)


@contextlib.contextmanager
def comparing_values() -> Iterator[None]:
    _wrap_operators()
    token = _by_value.set(True)
    try:
        yield
    finally:
        _by_value.reset(token)


@functools.cache
def _wrap_operators() -> None:
    # They stay wrapped, because replicas build their graphs on threads that take turns.
    tf.Tensor.__eq__ = _operator(tf.Tensor.__eq__, tf.equal)
    tf.Tensor.__ne__ = _operator(tf.Tensor.__ne__, tf.not_equal)


def _operator(usual: Callable[..., Any], compare: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(usual)
    def operator(tensor: tf.Tensor, other: Any) -> Any:
        result = usual(tensor, other)
        if not (_by_value.get() and isinstance(result, bool)) or other is None:
            return result
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if caller.startswith(_FRAMEWORKS) or caller in sys.stdlib_module_names:
            return result
        return compare(tensor, other)

    return operator
