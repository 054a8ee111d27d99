"""Makes `==` and `!=` on tensors compare values in users' code, as they do in eager programs.

In an Estimator's graph they test identity, so `x == 0` is plain `False`. AutoGraph can rewrite
them, but only where it finds the source, which lambdas, notebooks and `python -c` often lack.
"""

import contextlib
import contextvars
import functools
import logging
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# These packages rely on identity when they find themselves in such a graph.
_FRAMEWORKS = re.compile(r"-packages[/\\](tensorflow|keras|tf_)\w*[/\\]")
_IDENTITY = "_input_gen_identity"

_log = logging.getLogger("input_gen")
_allows_identity: contextvars.ContextVar[bool | None] = contextvars.ContextVar(
    "allows_identity", default=None
)
"""`None` outside users' code."""


@contextlib.contextmanager
def comparing_values(*, allow_identity: bool = False) -> Iterator[None]:
    """Within this, comparing tensors gives tensors.

    Args:
        allow_identity: Whether identity still answers where no tensor can, as in `x in a_list`.
            That is for code which has only ever run in graphs.
    """
    _wrap_operators()
    token = _allows_identity.set(allow_identity)
    try:
        yield
    finally:
        _allows_identity.reset(token)


@functools.cache
def _wrap_operators() -> None:
    # They stay wrapped, because replicas build their graphs on threads that take turns.
    for kind in (tf.Tensor, tf.RaggedTensor, tf.Variable):
        kind.__eq__ = _comparison(kind.__eq__, tf.equal)
        kind.__ne__ = _comparison(kind.__ne__, tf.not_equal)
    usual = tf.Tensor.__bool__

    def truth(tensor: tf.Tensor) -> bool:
        if not hasattr(tensor, _IDENTITY):
            return bool(usual(tensor))
        _log.warning(
            "The model uses == or != on a tensor where Python needs a bool, so it tests identity, "
            "not values. Write `is` if that is meant, and tf.where or tf.cond if not."
        )
        return bool(getattr(tensor, _IDENTITY))

    tf.Tensor.__bool__ = truth


def _comparison(usual: Callable[..., Any], compare: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(usual)
    def operator(tensor: Any, other: Any) -> Any:
        result, allows_identity = usual(tensor, other), _allows_identity.get()
        if allows_identity is None or not isinstance(result, bool) or other is None:
            return result
        caller = sys._getframe(1).f_globals
        package = caller.get("__name__", "").partition(".")[0]
        if _FRAMEWORKS.search(caller.get("__file__") or "") or package in sys.stdlib_module_names:
            return result
        if not allows_identity:
            return compare(tensor, other)
        with contextlib.suppress(TypeError, ValueError):  # Their dtypes or shapes differ.
            setattr(compared := compare(tensor, other), _IDENTITY, result)
            return compared
        return result

    return operator
