"""Tells whether two generators got an option from one gin binding."""

from typing import Any

import gin

from input_gen.binding import binding_of, given_transform_options

SHARED_OPTIONS = ("preprocess_fn", "transforms", "batching")
"""gin binds these to a mixture and to its members alike, but each must apply only once."""


def bound_value(cls: type, parameter: str) -> Any:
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
    one = first.preprocess_fn
    other = second.preprocess_fn
    if one is None or one is other:
        return one is not None
    # The code is compared too, since an argument in Python wins over the binding.
    return (
        _share_a_binding(first, second, "preprocess_fn")
        and type(one) is type(other)
        and getattr(one, "__code__", None) is getattr(other, "__code__", None)
    )


def is_same_option(first: Any, second: Any, name: str) -> bool:
    """The same for `transforms` and `batching`."""
    one = getattr(given_transform_options(first), name)
    other = getattr(given_transform_options(second), name)
    is_bound_alike = _share_a_binding(first, second, name) and repr(one) == repr(other)
    return bool(one) and (one == other or is_bound_alike)


def _share_a_binding(first: Any, second: Any, name: str) -> bool:
    return binding_of(first).gin_values[name] is binding_of(second).gin_values[name] is not None
