"""FarmHash's Fingerprint64, by Geoff Pike, for many strings at once and without the GIL.

It is TensorFlow's hash of strings, and is defined never to change. So a `Split` keeps the same rows
in every release, and in the graph. A test holds it to TensorFlow's.
"""

import numpy as np

from input_gen.engine.jit.kernel import Bytes, Integers, OutIntegers, helper, kernel
from input_gen.engine.jit.memory import load

_K0 = np.uint64(0xC3A5C85C97CB3127)
_K1 = np.uint64(0xB492B66FBE98F273)
_K2 = np.uint64(0x9AE16A3B2F90404F)

_Word = np.uint64


@kernel
def fingerprint(data: Bytes, starts: Integers, lengths: Integers, out: OutIntegers) -> None:
    for at in range(len(starts)):
        start = starts[at]
        size = lengths[at]
        if start < 0 or size < 0 or start + size > len(data):
            raise IndexError
        if size <= 16:
            out[at] = _of_short(data, start, size)
        elif size <= 64:
            out[at] = _of_medium(data, start, size)
        else:
            out[at] = _of_long(data, start, size)


@helper
def _of_short(data: np.ndarray, at: int, size: int) -> _Word:
    factor = _K2 + _Word(2 * size)
    if size >= 8:
        first = _word(data, at) + _K2
        last = _word(data, at + size - 8)
        one = _rotated(last, 37) * factor + first
        return _combined(one, (_rotated(first, 25) + last) * factor, factor)
    if size >= 4:
        first = _Word(size) + (_half_word(data, at) << _Word(3))
        return _combined(first, _half_word(data, at + size - 4), factor)
    if size > 0:
        one = _Word(data[at]) + (_Word(data[at + size // 2]) << _Word(8))
        other = _Word(size) + (_Word(data[at + size - 1]) << _Word(2))
        return _folded(one * _K2 ^ other * _K0) * _K2
    return _K2


@helper
def _of_medium(data: np.ndarray, at: int, size: int) -> _Word:
    end = at + size
    factor = _K2 + _Word(2 * size)
    first = _word(data, at) * (_K1 if size <= 32 else _K2)
    second = _word(data, at + 8)
    last = _word(data, end - 8) * factor
    head = _rotated(first + second, 43) + _rotated(last, 30) + _word(data, end - 16) * _K2
    result = _combined(head, first + _rotated(second + _K2, 18) + last, factor)
    if size <= 32:
        return result
    third = _word(data, at + 16) * factor
    fourth = _word(data, at + 24)
    late = (head + _word(data, end - 32)) * factor
    later = (result + _word(data, end - 24)) * factor
    tail = _rotated(third + fourth, 43) + _rotated(late, 30) + later
    return _combined(tail, third + _rotated(fourth + first, 18) + late, factor)


@helper
def _of_long(data: np.ndarray, start: int, size: int) -> _Word:
    """Goes through blocks of 64 bytes. The last one ends with the string, and may overlap."""
    y = _Word(81) * _K1 + _Word(113)
    z = _folded(y * _K2 + _Word(113)) * _K2
    x = _Word(81) * _K2 + _word(data, start)
    v0 = v1 = w0 = w1 = _Word(0)
    factor = _K1
    weight = _Word(1)
    blocks = (size - 1) // 64
    for block in range(blocks + 1):
        at = start + 64 * block
        if block == blocks:
            at = start + size - 64
            factor = _K1 + ((z & _Word(0xFF)) << _Word(1))
            weight = _Word(9)
            w0 += _Word((size - 1) % 64)
            v0 += w0
            w0 += v0
        x = _rotated(x + y + v0 + _word(data, at + 8), 37) * factor ^ w1 * weight
        y = _rotated(y + v1 + _word(data, at + 48), 42) * factor
        y += v0 * weight + _word(data, at + 40)
        z = _rotated(z + w0, 33) * factor
        v0, v1 = _of_32_bytes(data, at, v1 * factor, x + w0)
        w0, w1 = _of_32_bytes(data, at + 32, z + w1, y + _word(data, at + 16))
        x, z = z, x
    one = _combined(v0, w0, factor) + _folded(y) * _K0 + z
    return _combined(one, _combined(v1, w1, factor) + x, factor)


@helper
def _of_32_bytes(data: np.ndarray, at: int, one: _Word, other: _Word) -> tuple[_Word, _Word]:
    last = _word(data, at + 24)
    first = one + _word(data, at)
    total = first + _word(data, at + 8) + _word(data, at + 16)
    return total + last, _rotated(other + first + last, 21) + _rotated(total, 44) + first


@helper
def _combined(one: _Word, other: _Word, factor: _Word) -> _Word:
    return _folded((other ^ _folded((one ^ other) * factor)) * factor) * factor


@helper
def _folded(word: _Word) -> _Word:
    return word ^ word >> _Word(47)


@helper
def _rotated(word: _Word, places: int) -> _Word:
    return word >> _Word(places) | word << _Word(64 - places)


@helper
def _word(data: np.ndarray, at: int) -> _Word:
    return _Word(load(data, at))


@helper
def _half_word(data: np.ndarray, at: int) -> _Word:
    result = _Word(0)
    for byte in range(4):
        result |= _Word(data[at + byte]) << _Word(8 * byte)
    return result
