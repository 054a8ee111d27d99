"""Compiles a kernel once for a machine, and keeps its code in the user's cache folder.

Numba's own cache will not do. It wants to write beside the source, runs damaged code, and does not
notice a change to a function in another file.
"""

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from input_gen.engine.jit import lowering, memory
from input_gen.io import user_cache

# Without Numba's runtime a kernel cannot allocate, and no call counts the references to its arrays.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    with global_compiler_lock:  # Tasks that begin together all ask for it.
        # NUMBA_DISABLE_JIT is meant for the user's own code. A kernel cannot run as Python.
        is_disabled = numba.config.DISABLE_JIT
        numba.config.DISABLE_JIT = False
        try:
            return _compiled(function)
        finally:
            numba.config.DISABLE_JIT = is_disabled


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    _register_helpers(sys.modules[function.__module__])
    dispatcher: Any = CPUDispatcher(function, targetoptions={"nopython": True, **_OPTIONS})
    dispatcher._cache = _Cache(function)
    parameters = inspect.signature(function).parameters.values()
    dispatcher.compile(tuple(_type_of(each.annotation) for each in parameters))
    dispatcher.disable_compile()
    return dispatcher


@functools.cache
def _register_helpers(module: ModuleType) -> None:
    for value in vars(module).values():
        if getattr(value, "is_helper", False) is True:
            register_jitable(forceinline=True, **_OPTIONS)(value)


def _type_of(annotation: Any) -> Any:
    if annotation is int:
        return numba.int64
    dtype, axes, is_written = annotation.__metadata__[0]
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), axes, "C", readonly=not is_written)


class _Cache(NullCache):
    """A file for each kernel, named by all that its code depends on, and with a checksum."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        key = self._key(target_context.codegen())
        # Whoever can write this file can run code as the user.
        stored = user_cache.load_arrays("kernels", key, only_private=True)
        if stored is None:
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(stored["code"].tobytes()))

    def save_overload(self, sig: Any, cres: Any) -> None:
        code = np.frombuffer(serialize.dumps(cres._reduce()), np.uint8)
        user_cache.save_arrays("kernels", self._key(cres.codegen), code=code)

    def _key(self, codegen: Any) -> str:
        modules = sys.modules[self._function.__module__], sys.modules[__name__], lowering, memory
        facts = (
            [inspect.getsource(module) for module in modules],
            [value for value in vars(modules[0]).values() if isinstance(value, int)],
            [sys.version, np.__version__, numba.__version__, llvmlite.__version__],
            [codegen.magic_tuple(), numba.config.BOUNDSCHECK],
        )
        return f"{self._function.__name__}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}"
