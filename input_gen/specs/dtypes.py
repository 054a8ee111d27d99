"""The dtypes that a spec may have, for programs that have not loaded TensorFlow."""

from __future__ import annotations

import builtins
import contextlib
from typing import Any

import ml_dtypes
import numpy as np

from input_gen.errors import SpecError, unknown
from input_gen.lazy import has_tensorflow, tf

_BY_NAME: dict[str, DType] = {}
# Where TensorFlow reads a name or a type otherwise than NumPy does.
_ALIASES: dict[Any, str] = {float: "float32", "float": "float32", str: "string", bytes: "string"}


class DType:
    """Stands in for the `tf.DType` of its name. The two are equal, and TensorFlow takes either.

    Args:
        number: That of TensorFlow's `DataType`, by which it looks a dtype up.
    """

    def __init__(self, name: str, number: int, numpy_type: Any) -> None:
        self.name = name
        self.as_datatype_enum = number
        self.as_numpy_dtype = numpy_type
        self.size = 0 if name == "string" else np.dtype(numpy_type).itemsize
        self.is_bool = name == "bool"
        self.is_integer = "int" in name
        self.is_unsigned = name.startswith("uint")
        self.is_floating = "float" in name
        self.is_complex = name.startswith("complex")
        _BY_NAME[name] = self

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, int):
            return other == self.as_datatype_enum
        return _named(other) is self

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def _limits(self) -> Any:
        if self.is_integer:
            return np.iinfo(self.as_numpy_dtype)
        return ml_dtypes.finfo(self.as_numpy_dtype)


bool = DType("bool", 10, np.bool_)
string = DType("string", 7, object)
float16 = DType("float16", 19, np.float16)
bfloat16 = DType("bfloat16", 14, ml_dtypes.bfloat16)
float32 = DType("float32", 1, np.float32)
float64 = DType("float64", 2, np.float64)
complex64 = DType("complex64", 8, np.complex64)
complex128 = DType("complex128", 18, np.complex128)
int8 = DType("int8", 6, np.int8)
int16 = DType("int16", 5, np.int16)
int32 = DType("int32", 3, np.int32)
int64 = DType("int64", 9, np.int64)
uint8 = DType("uint8", 4, np.uint8)
uint16 = DType("uint16", 17, np.uint16)
uint32 = DType("uint32", 22, np.uint32)
uint64 = DType("uint64", 23, np.uint64)


def as_dtype(given: Any) -> DType:
    """From a TensorFlow or NumPy dtype, or its name."""
    found = _named(given)
    if found is None:
        raise SpecError(unknown("dtype", given, _BY_NAME))
    return found


class DTypeField:
    """A dataclass's field, which gives TensorFlow's own dtype to a program that has loaded it."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError("dtype")  # So the field has no default.
        dtype = vars(instance)["dtype"]
        if has_tensorflow():
            return tf.as_dtype(dtype.name)
        return dtype

    def __set__(self, instance: Any, given: Any) -> None:
        vars(instance)["dtype"] = as_dtype(given)


def _named(given: Any) -> DType | None:
    if isinstance(given, DType):
        return given
    if isinstance(given, str | type):
        given = _ALIASES.get(given, given)
    if isinstance(given, str) and given in _BY_NAME:
        return _BY_NAME[given]
    if hasattr(given, "as_datatype_enum"):
        return _BY_NAME.get(given.name)
    if isinstance(given, int):
        return next((each for each in _BY_NAME.values() if each == given), None)
    with contextlib.suppress(TypeError, ValueError):
        if given is not None and (not isinstance(given, str) or given in ("half", "double")):
            found = np.dtype(given)
            if found.kind in "OSU":
                return string
            return _BY_NAME.get(found.name)
    return None
