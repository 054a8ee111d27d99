"""Lists in cells of text, as pandas writes those of Python and NumPy, and as JSON has them."""

import ast
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import as_mask
from input_gen.formats.tables.nested import Flattened, Level, select
from input_gen.formats.tables.numbers import matches
from input_gen.order.offsets import offsets_of

_QUOTED = "|".join(rf"{quote}(?:[^{quote}\\]|\\.)*{quote}" for quote in "'\"")
_WRAPPED = r"np\.\w+\("  # NumPy 2 shows its scalars so.
_TOKEN = re.compile(rf"(?:{_WRAPPED})?({_QUOTED}|[^\s,\[\]'\"()]+)\)?|([\[\]])|[^\s,]")
_BARE_ITEM = re.compile(r"[+-]?([\d.]+(e[+-]?\d+)?|inf|infinity)|true|false", re.IGNORECASE)
_NULLS = ("None", "null", "nan", "NaN", "<NA>")
_FLAT_NUMBERS = r"\[[\d\s,.eE+-]*\]"


class _NoList(Exception):
    pass


def has_lists(texts: pa.Array) -> bool:
    return bool(as_mask(pc.starts_with(texts, "[")).any())


def parse(texts: pa.Array, depth: int, *, may_be_flat: bool) -> tuple[Flattened, np.ndarray]:
    """Lists of texts, and the rows that are left null as they nest otherwise or are cut short.

    A cell that is no list, such as `7` or `[deleted]`, is the one item of a list.
    """
    if may_be_flat and (matches(texts, _FLAT_NUMBERS) | as_mask(texts.is_null())).all():
        return split(pc.replace_substring_regex(texts, r"[\[\]\s]", ","), ","), np.zeros(0, int)
    cells = [None if text is None else _parsed(text) for text in texts.to_pylist()]
    is_flat = not any(isinstance(item, list) for cell in cells for item in cell or ())
    if may_be_flat and is_flat:
        depth = 1
    are_bad = [not _has_depth(cell, depth) for cell in cells]
    kind = pa.string()
    for _ in range(depth):
        kind = pa.list_(kind)
    good = [None if is_bad else cell for cell, is_bad in zip(cells, are_bad, strict=True)]
    return select(pa.array(good, kind), ()), np.flatnonzero(are_bad)


def split(texts: pa.Array, separator: str) -> Flattened:
    lists = pc.split_pattern(texts, separator)
    items = pc.utf8_trim_whitespace(lists.flatten())
    ((lengths, is_null),) = Flattened([], items).within(lists).levels
    is_item = as_mask(pc.not_equal(items, ""))  # Some writers end each item with the separator.
    edges = offsets_of(is_item)[offsets_of(lengths)]
    return Flattened([Level(np.diff(edges), is_null)], items.filter(is_item))


def _parsed(text: str) -> list[Any]:
    stack: list[list[Any]] = [[]]
    try:
        for item, bracket in _TOKEN.findall(text) if text.startswith("[") else ():
            if bracket == "[":
                inner: list[Any]
                stack[-1].append(inner := [])
                stack.append(inner)
            elif len(stack) == 1 or not (item or bracket):
                raise _NoList
            elif bracket:
                stack.pop()
            else:
                stack[-1].append(_item(item))
    except _NoList:
        return [text]
    if len(stack) == len(stack[0]) == 1:
        return stack[0][0]
    return [text]


def _item(token: str) -> Any:
    if token == "...":  # NumPy leaves out the middle of a long array.
        return ...
    if token in _NULLS or _BARE_ITEM.fullmatch(token):
        if token in _NULLS:
            return None
        return token
    if token[0] not in "'\"":
        raise _NoList
    if "\\" not in token:
        return token[1:-1]
    try:  # The token is one string literal. JSON writes some characters as two escapes.
        text = ast.literal_eval(token.replace("\\/", "/") if "\\\\" not in token else token)
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except (SyntaxError, ValueError):
        raise _NoList from None


def _has_depth(value: Any, depth: int) -> bool:
    if value is None or not depth:
        return value is None or isinstance(value, str)
    return isinstance(value, list) and all(_has_depth(item, depth - 1) for item in value)
