"""Copies a user's code and its data for the workers.

Installed packages are imported there. The user's own functions and classes are copied, with the
values that their globals have now. So lambdas, notebooks and settings made in `main` all work, and
a worker imports only what the code uses.
"""

import contextlib
import hashlib
import io
import marshal
import mmap
import os
import site
import sys
import sysconfig
import threading
import types
import zlib
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from input_gen.base import gin_tables
from input_gen.base.machine import free_memory
from input_gen.workers import stand_ins
from input_gen.workers.channel import Buffers

_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(os.path.dirname(__file__)),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)
_USABLE_MEMORY = 0.25
_MARSHAL_WITHOUT_REFERENCES = 2  # Later versions give bytes that depend on reference counts.
_lock = threading.Lock()  # cloudpickle has one list of the modules that it copies.


class Pickled(NamedTuple):
    """A pickle, and the large arrays in it, which have not been copied. `digest` covers both."""

    pieces: list[Any]
    digest: bytes


def pickled(work: Any) -> Pickled:
    """Raises whatever pickling does."""
    try:
        return _pickled(work, copies_modules=True)
    except MemoryError:
        raise
    except Exception:  # A global may be a lock or the like, which importing its module makes anew.
        return _pickled(work, copies_modules=False)


def _pickled(work: Any, *, copies_modules: bool) -> Pickled:
    file, buffers = _Limited(room := free_memory() * _USABLE_MEMORY), Buffers()
    with _lock, contextlib.ExitStack() as stack:
        _Pickler(file, buffers, stack if copies_modules else None).dump(work)
    _require_room(sum(map(len, buffers)), room)
    digest = hashlib.sha256(file.getbuffer())
    digest.update(repr(list(map(zlib.crc32, buffers))).encode())
    return Pickled([file.getbuffer(), *buffers], digest.digest())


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
    def __init__(self, file: Any, buffers: Buffers, stack: contextlib.ExitStack | None) -> None:
        super().__init__(file, 5, buffers)
        self._stack = stack

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _by_its_file(value)
        if isinstance(value, types.CodeType):  # cloudpickle would drop its file from tracebacks.
            return marshal.loads, (marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES),)
        if isinstance(value, types.FunctionType) and (found := gin_tables.unwrapped(value)):
            return stand_ins.with_bindings, found
        if isinstance(value, type) and value.__module__ == "input_gen.generator":
            return getattr, (stand_ins, value.__name__)
        if isinstance(value, types.ModuleType):
            self._copy_if_not_installed(value.__name__)
        elif isinstance(value, types.FunctionType | type):
            self._copy_if_not_installed(value.__module__)
        return super().reducer_override(value)

    def _copy_if_not_installed(self, name: str) -> None:
        module = sys.modules.get(name)
        path = str(vars(module).get("__file__")) if module else ""
        is_own = path.endswith(".py") and not path.startswith(_INSTALLED)
        if self._stack and is_own and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._stack.callback(cloudpickle.unregister_pickle_by_value, module)


def _by_its_file(array: np.ndarray) -> Any:
    """NumPy would read all of a memory-mapped array into the pickle."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if not is_mapped or whole.mode == "c" or not os.path.exists(whole.filename or ""):
        return NotImplemented
    place = whole.offset + array.ctypes.data - whole.ctypes.data
    return stand_ins.mapped_again, (whole.filename, place, array.shape, array.dtype, array.strides)
