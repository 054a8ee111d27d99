"""Tells whether two generators got their `preprocess_fn` from one gin binding."""

from typing import Any

import gin


def binding_of(cls: type, parameter: str) -> Any:
    """What gin gives this parameter of a class in the current scope, with no reference called."""
    for owner in cls.__mro__:
        try:
            bindings = gin.get_bindings(owner, resolve_references=False)
        except ValueError:  # gin does not know this class.
            continue
        if parameter in bindings:
            return bindings[parameter]
    return None


def is_same_preprocessing(first: Any, second: Any) -> bool:
    """Whether two generators have one function, or two that one `@make_function()` has made."""
    one, other = first.preprocess_fn, second.preprocess_fn
    if one is None or one is other:
        return one is not None
    # The code is compared too, since an argument in Python wins over the binding.
    return (
        first._preprocess_binding is second._preprocess_binding is not None
        and type(one) is type(other)
        and getattr(one, "__code__", None) is getattr(other, "__code__", None)
    )
