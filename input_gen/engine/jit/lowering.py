"""The functions of `memory.py` in LLVM's terms, which are the same on every processor."""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from input_gen.engine.jit import memory

_BYTE = ir.IntType(8)
_INT = ir.IntType(32)
_WORD = ir.IntType(64)
_BYTES = types.Array(types.uint8, 1, "C", readonly=True)


class _Code:
    """The place in a kernel at which one of those functions is called."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def pointer(self, data: Any, at: Any, size: Any) -> Any:
        """To `size` bytes of an array."""
        array = self.context.make_array(_BYTES)(self.context, self.builder, data)
        if self.context.enable_boundscheck:
            limit = self.builder.add(array.nitems, _WORD(1))
            for index in (at, size, self.builder.add(at, size)):
                cgutils.do_boundscheck(self.context, self.builder, index, limit)
        return self.builder.gep(array.data, [at])

    def word_pointer(self, data: Any, at: Any) -> Any:
        pointer = self.pointer(data, at, _WORD(memory.WORD))
        return self.builder.bitcast(pointer, _WORD.as_pointer())

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


def _lowers(function: Callable[..., Any], result: Any) -> Callable[[Callable[..., Any]], None]:
    """Registers the code for a function whose arguments are arrays of bytes, or integers."""

    def typed(*arguments: Any) -> Any:
        kinds = [each if isinstance(each, types.Array) else types.int64 for each in arguments]
        return result(*kinds)

    typed.__wrapped__ = function  # type: ignore[attr-defined]

    def register(generate: Callable[..., Any]) -> None:
        type_callable(function)(lambda _: typed)

        @lower_builtin(function, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return generate(_Code(context, builder), *arguments) or context.get_dummy_value()

    return register


@_lowers(memory.load, types.int64)
def _load(code: _Code, data: Any, at: Any) -> Any:
    return code.builder.load(code.word_pointer(data, at), align=1)


@_lowers(memory.store, types.none)
def _store(code: _Code, data: Any, at: Any, word: Any) -> None:
    code.builder.store(word, code.word_pointer(data, at), align=1)


@_lowers(memory.copy, types.none)
def _copy(code: _Code, target: Any, place: Any, source: Any, start: Any, size: Any) -> None:
    pointers = code.pointer(target, place, size), code.pointer(source, start, size)
    cgutils.raw_memcpy(code.builder, *pointers, size, 1)


@_lowers(memory.copy_short, types.none)
def _copy_short(code: _Code, target: Any, place: Any, source: Any, start: Any) -> None:
    size = _WORD(memory.SHORT)
    kind = ir.IntType(8 * memory.SHORT).as_pointer()
    value = code.builder.load(
        code.builder.bitcast(code.pointer(source, start, size), kind), align=1
    )
    code.builder.store(
        value, code.builder.bitcast(code.pointer(target, place, size), kind), align=1
    )


@_lowers(memory.prefetch, types.none)
def _prefetch(code: _Code, data: Any, at: Any) -> None:
    pointer = code.builder.gep(code.pointer(data, _WORD(0), _WORD(0)), [at])
    for_reading = _INT(0)
    into_every_cache = _INT(3)
    as_data = _INT(1)
    code.call("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_every_cache, as_data)


@_lowers(memory.trailing_zeros, types.int64)
def _trailing_zeros(code: _Code, word: Any) -> Any:
    return code.builder.cttz(word, cgutils.false_bit)


@_lowers(memory.bytes_at, _BYTES)
def _bytes_at(code: _Code, address: Any, size: Any) -> Any:
    array = code.context.make_array(_BYTES)(code.context, code.builder)
    data = code.builder.inttoptr(address, _BYTE.as_pointer())
    code.context.populate_array(
        array, data=data, shape=[size], strides=[_WORD(1)], itemsize=_WORD(1), meminfo=None
    )
    return array._getvalue()


@_lowers(memory.open_file, types.int64)
def _open_file(code: _Code, paths: Any, at: Any) -> Any:
    path = code.pointer(paths, at, _WORD(1))
    descriptor = code.call("open", _INT, path, _INT(os.O_RDONLY | os.O_CLOEXEC))
    return code.builder.sext(descriptor, _WORD)


@_lowers(memory.read_file, types.int64)
def _read_file(code: _Code, file: Any, target: Any, place: Any, size: Any, offset: Any) -> Any:
    descriptor = code.builder.trunc(file, _INT)
    return code.call("pread", _WORD, descriptor, code.pointer(target, place, size), size, offset)


@_lowers(memory.close_file, types.none)
def _close_file(code: _Code, file: Any) -> None:
    code.call("close", _INT, code.builder.trunc(file, _INT))
