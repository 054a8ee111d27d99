"""Pickles examples that are alike by their columns, as each small array would take a call."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

_BYTES_OF_A_SMALL_ARRAY = 2**13


class Transposed:
    """It is unpickled as a list that equals `items`."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def __reduce__(self) -> Any:
        items = self._items
        kinds = set(map(type, items))
        if len(items) < 2 or len(kinds) > 1:
            return list, (items,)
        first = items[0]
        if kinds == {dict} and first and len(set(map(tuple, items))) == 1:
            return _dicts, (list(first), _columns(items, list(first)))
        if kinds == {tuple} and first and len(set(map(len, items))) == 1:
            return _tuples, (_columns(items, range(len(first))),)
        if _can_be_stacked(items):
            return list, (np.array(items, first.dtype),)
        return list, (items,)


def _can_be_stacked(items: list[Any]) -> bool:
    """Whether the rows of one array would be these again. They are all of one type."""
    first = items[0]
    if isinstance(first, np.generic):
        return first.dtype.kind in "biuf"
    if type(first) is not np.ndarray or first.dtype.kind not in "biuf":
        return False
    if not first.ndim or first.nbytes >= _BYTES_OF_A_SMALL_ARRAY:
        return False
    return len(set(map(operator.attrgetter("dtype", "shape"), items))) == 1


def _columns(items: list[Any], keys: Sequence[Any]) -> list[Transposed]:
    return [Transposed(list(map(operator.itemgetter(key), items))) for key in keys]


def _dicts(keys: list[Any], columns: list[list[Any]]) -> list[dict[Any, Any]]:
    items: list[dict[Any, Any]] = [{} for _ in columns[0]]
    for key, column in zip(keys, columns, strict=True):
        for item, value in zip(items, column, strict=True):
            item[key] = value
    return items


def _tuples(columns: list[list[Any]]) -> list[tuple[Any, ...]]:
    return list(zip(*columns, strict=True))
