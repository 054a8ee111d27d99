"""Gives NumPy back the aliases that it has removed since 1.19."""

import functools
import math
from collections.abc import Callable
from typing import Any

_BUILTINS = {"bool": bool, "complex": complex, "float": float, "int": int, "long": int}
_BUILTINS |= {"object": object, "str": str, "unicode": str}
_RENAMED = dict(
    pair.split("=")
    for pair in [
        "Inf=inf",
        "Infinity=inf",
        "PINF=inf",
        "infty=inf",
        "NAN=nan",
        "NaN=nan",
        "bool8=bool_",
        "bytes0=bytes_",
        "cfloat=complex128",
        "clongfloat=clongdouble",
        "complex_=complex128",
        "float_=float64",
        "int0=intp",
        "longcomplex=clongdouble",
        "longfloat=longdouble",
        "object0=object_",
        "singlecomplex=complex64",
        "str0=str_",
        "string_=bytes_",
        "uint0=uintp",
        "unicode_=str_",
        "void0=void",
        "alltrue=all",
        "cumproduct=cumprod",
        "mat=asmatrix",
        "product=prod",
        "round_=round",
        "row_stack=vstack",
        "sometrue=any",
        "trapz=trapezoid",
        "typeDict=sctypeDict",
        "AxisError=exceptions.AxisError",
        "ComplexWarning=exceptions.ComplexWarning",
        "RankWarning=exceptions.RankWarning",
        "VisibleDeprecationWarning=exceptions.VisibleDeprecationWarning",
    ]
)


def restore(np: Any) -> None:
    """They stay out of `dir` and of `import *`, where `float` would hide the builtin."""

    def asfarray(a: Any, dtype: Any = np.float64) -> Any:
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)

    others = _BUILTINS | {"NINF": -np.inf, "PZERO": 0.0, "NZERO": -0.0, "asfarray": asfarray}
    others |= {
        "asscalar": lambda a: a.item(),
        "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
        "math": math,
    }
    usual = np.__getattr__

    def with_aliases(name: str) -> Any:
        if name in _RENAMED:
            return functools.reduce(getattr, _RENAMED[name].split("."), np)
        if name in others:
            return others[name]
        return usual(name)

    np.__getattr__ = with_aliases
    np.fromstring = _taking_bytes(np.fromstring, np)
    for name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
        setattr(np, name, _taking_interpolation(getattr(np, name)))


def _taking_interpolation(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "interpolation" in kwargs:
            kwargs["method"] = kwargs.pop("interpolation")
        return function(*args, **kwargs)

    return call


def _taking_bytes(function: Callable[..., Any], np: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        if sep:
            return function(string, dtype, count, sep=sep)
        return np.frombuffer(string, dtype, count).copy()

    return fromstring
