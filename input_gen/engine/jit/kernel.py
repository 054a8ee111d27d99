"""Marks functions as kernels and their helpers. Numba loads only once a kernel is called.

A kernel has one signature, which its annotations give, so no spec makes it compile again. It
allocates nothing: its caller passes the arrays that it fills.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from input_gen.lazy import importing

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ArrayType(NamedTuple):
    """A contiguous array."""

    dtype: str
    axes: int
    is_written: bool


Bytes: TypeAlias = Annotated[np.ndarray, ArrayType("uint8", 1, is_written=False)]
Integers: TypeAlias = Annotated[np.ndarray, ArrayType("int64", 1, is_written=False)]
Matrix: TypeAlias = Annotated[np.ndarray, ArrayType("int64", 2, is_written=False)]
OutBytes: TypeAlias = Annotated[np.ndarray, ArrayType("uint8", 1, is_written=True)]
OutIntegers: TypeAlias = Annotated[np.ndarray, ArrayType("int64", 1, is_written=True)]
OutOffsets: TypeAlias = Annotated[np.ndarray, ArrayType("int32", 1, is_written=True)]
OutCounts: TypeAlias = Annotated[np.ndarray, ArrayType("int32", 2, is_written=True)]
OutMatrix: TypeAlias = Annotated[np.ndarray, ArrayType("int64", 2, is_written=True)]


def kernel(function: _Function) -> _Function:
    """A function for Python to call. Its other arguments are of type `int`."""

    @functools.cache
    def compiled() -> Callable[..., Any]:
        with importing():
            from input_gen.engine.jit.compiler import compile_kernel

        return compile_kernel(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    return cast(_Function, call)


def helper(function: _Function) -> _Function:
    """A function for the kernels of its module to call. For Python it stays as it is."""
    function.is_helper = True  # type: ignore[attr-defined]
    return function
