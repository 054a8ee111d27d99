"""Makes `==` and `!=` on tensors compare values in users' code, as they do in eager programs.

In an Estimator's graph they test identity, so `x == 0` is plain `False`. AutoGraph can rewrite
them, but only where it finds the source, which lambdas, notebooks and `python -c` often lack.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from input_gen.errors import SpecError
from input_gen.lazy import tf

# These packages rely on identity when they find themselves in such a graph.
_FRAMEWORKS = frozenset(
    """
    keras keras_cv keras_hub keras_nlp tensorflow tensorflow_addons tensorflow_datasets
    tensorflow_estimator tensorflow_gan tensorflow_hub tensorflow_io tensorflow_lattice
    tensorflow_model_optimization tensorflow_probability tensorflow_ranking tensorflow_recommenders
    tensorflow_text tensorflow_transform tf_agents tf_keras tf_slim
    """.split()  # noqa: SIM905
)
_OPERATORS = {"__eq__": "equal", "__ne__": "not_equal"}

_in_users_code = contextvars.ContextVar("in_users_code", default=False)


class _WrappedOperators:
    """Wraps them while any thread is inside. Each replica builds its graph on its own thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._usual: dict[tuple[type, str], Any] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                kinds = (tf.Tensor, tf.RaggedTensor, tf.Variable)
                self._usual = {(x, name): getattr(x, name) for x in kinds for name in _OPERATORS}
                for (kind, name), usual in self._usual.items():
                    setattr(kind, name, _comparison(usual, getattr(tf, _OPERATORS[name])))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for (kind, name), usual in self._usual.items():
                    setattr(kind, name, usual)


_wrapped_operators = _WrappedOperators()


@contextlib.contextmanager
def comparing_values() -> Iterator[None]:
    """Within this, comparing tensors gives tensors."""
    token = _in_users_code.set(True)
    try:
        with _wrapped_operators:
            yield
    except tf.errors.OperatorNotAllowedInGraphError as error:
        if "Python `bool`" not in str(error):
            raise
        raise SpecError(
            "A tensor is used where Python needs a bool, as in `if x == y` or `x in a_list`. Write "
            "`is` to test which tensor it is, and tf.where or tf.cond to branch on its values."
        ).with_traceback(error.__traceback__) from None
    finally:
        _in_users_code.reset(token)


def _comparison(usual: Callable[..., Any], compare: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(usual)
    def operator(tensor: Any, other: Any) -> Any:
        result = usual(tensor, other)
        if not (_in_users_code.get() and isinstance(result, bool)) or other is None:
            return result
        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]  # noqa: SLF001
        if package in _FRAMEWORKS or package in sys.stdlib_module_names:
            return result
        return compare(tensor, other)

    return operator
