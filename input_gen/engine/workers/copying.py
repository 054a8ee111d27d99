"""Copies a user's code and its data for the workers.

The user's own functions, classes and modules are copied with the values that their globals have
now. So lambdas, notebooks and settings made in `main` all work. Installed packages are imported.
"""

import contextlib
import functools
import hashlib
import io
import marshal
import mmap
import os
import pathlib
import random
import sys
import threading
import types
import zlib
from collections.abc import Collection
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from input_gen import gin_tables
from input_gen.engine.machine import free_memory
from input_gen.engine.workers import imports, randomness, stand_ins
from input_gen.engine.workers.channel import Buffers

_USABLE_MEMORY = 0.25
_MARSHAL_WITHOUT_REFERENCES = 2  # Later versions give bytes that depend on reference counts.
_CACHED_FUNCTION = type(functools.cache(len))
_MAPPINGS = pathlib.Path("/proc/self/maps")
_lock = threading.Lock()  # cloudpickle has one list of the modules that it copies.


class Pickled(NamedTuple):
    """A pickle, and the large arrays in it, which have not been copied. `digest` covers both."""

    pieces: list[Any]
    digest: bytes
    modules: imports.Modules


def pickled(work: Any) -> Pickled:
    """Raises whatever pickling does."""
    room = free_memory() * _USABLE_MEMORY
    file = _Limited(room)
    buffers = Buffers()
    own = imports.own_modules()
    pickler = _Pickler(file, buffers, own)
    with _lock, pickler.registrations:
        pickler.dump(work)
    _require_room(sum(map(len, buffers)), room)
    digest = hashlib.sha256(file.getbuffer())
    digest.update(repr(list(map(zlib.crc32, buffers))).encode())
    modules = imports.Modules(own, imports.settings_of(own, pickler.used_modules))
    return Pickled([file.getbuffer(), *buffers], digest.digest(), modules)


def _require_room(size: float, room: float) -> None:
    if size > room:
        raise MemoryError(f"it holds over {room / 1e9:.1f} GB, a quarter of the free memory")


class _Limited(io.BytesIO):
    def __init__(self, room: float) -> None:
        super().__init__()
        self._room = room

    def write(self, data: Any) -> int:
        _require_room(self.tell() + memoryview(data).nbytes, self._room)
        return super().write(data)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, buffers: Buffers, own_modules: Collection[str]) -> None:
        super().__init__(file, 5, buffers)
        self._own_modules = own_modules
        self.used_modules: set[str] = set()
        self.registrations = contextlib.ExitStack()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._by_its_file(value)
        if isinstance(value, types.CodeType):  # cloudpickle would drop its file from tracebacks.
            return marshal.loads, (marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES),)
        if isinstance(value, types.FunctionType) and (found := gin_tables.unwrapped(value)):
            return stand_ins.with_bindings, found
        if isinstance(value, type) and value.__module__ == "input_gen.generator":
            return getattr, (stand_ins, value.__name__)
        path = _path_of_a_global_generator(value)
        if path:
            return stand_ins.imported, path
        if isinstance(value, _CACHED_FUNCTION) and value.__module__ in (
            "__main__",
            *self._own_modules,
        ):
            return _cached_again(value)
        if isinstance(value, types.ModuleType):
            self._use(value.__name__)
        elif isinstance(value, types.FunctionType | type):
            self._use(value.__module__)
        return super().reducer_override(value)

    def _by_its_file(self, array: np.ndarray) -> Any:
        """NumPy would read all of a memory-mapped array into the pickle."""
        whole: Any = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
        if not is_mapped or type(array) not in (np.ndarray, np.memmap) or whole.mode == "c":
            return NotImplemented
        path = os.path.realpath(whole.filename or "")
        if not os.path.isfile(path) or os.fsencode(f"{path} (deleted)") in self._mappings:
            return NotImplemented
        mode = "r" if whole.mode == "r" else "r+"
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return stand_ins.mapped_again, (path, mode, array.shape, array.dtype, offset, array.strides)

    @functools.cached_property
    def _mappings(self) -> bytes:
        """Linux tells there of a mapped file that another has replaced."""
        if _MAPPINGS.exists():
            return _MAPPINGS.read_bytes()
        return b""

    def _use(self, name: str) -> None:
        self.used_modules.add(name)
        if name in self._own_modules and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.registrations.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])


def _path_of_a_global_generator(value: Any) -> tuple[str, str] | None:
    """`from random import choice` holds the generator itself, and a copy would not be seeded."""
    if value is random.random.__self__:  # type: ignore[attr-defined]
        return "random", "random.__self__"
    if value is np.random.rand.__self__:  # type: ignore[attr-defined]
        return "numpy.random", "rand.__self__"
    torch = randomness.loaded_torch()
    if torch and value is torch.default_generator:
        return "torch", "default_generator"
    return None


def _cached_again(function: Any) -> Any:
    """Pickle would name it, and so have its module imported."""
    options = function.cache_parameters()
    return stand_ins.cached, (function.__wrapped__, options["maxsize"], options["typed"])
