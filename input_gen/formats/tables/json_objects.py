"""JSON objects in Python: parsing one line, and the keys and types that many of them have."""

import collections
import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from input_gen.errors import DataError, Mismatch
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.scanner import Scan
from input_gen.specs.structure import MOST_LEVELS

_MOST_KEYS = 10_000


def parse_object(line: bytes, **options: Any) -> dict[str, Any]:
    try:
        found = json.loads(line.decode(), object_pairs_hook=_as_dict, **options)
    except Mismatch:
        raise
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it nests too deep, or a number is too long")
        problem = f"this is not valid JSON ({cause}). Each line must hold one whole object."
        raise Mismatch("damaged", "", problem) from None
    if not isinstance(found, dict):
        raise Mismatch("damaged", "", "this is no JSON object, which each line must hold.")
    return found


def _as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise Mismatch("damaged", "", f"the key {key!r:.60} comes twice in one object. Rename one.")
    return found


def type_of(values: Sequence[Any], depth: int, file: TableFile) -> pa.DataType:
    if depth > MOST_LEVELS:
        raise DataError(f"{file.path}: values nest over {MOST_LEVELS} deep, which is the limit.")
    kinds = set(map(type, values)) - {type(None), dict}
    if list in kinds:
        items = [x for each in values for x in (each if isinstance(each, list) else [each])]
        return pa.list_(type_of(items, depth + 1, file))
    given = [each for each in values if each is not None]
    if sum(isinstance(each, dict) for each in given) * 2 > len(given):
        by_key: dict[str, list[Any]] = {}
        for key, value in (x for each in values if isinstance(each, dict) for x in each.items()):
            by_key.setdefault(key, []).append(value)
        if len(by_key) > _MOST_KEYS:
            raise DataError(f"{file.path}: there are over {_MOST_KEYS:,} keys, which is the limit.")
        return pa.struct({key: type_of(own, depth + 1, file) for key, own in by_key.items()})
    if not kinds:
        return pa.null()
    if kinds == {bool}:
        return pa.bool_()
    if kinds == {int}:
        if all(-(2**63) <= x < 2**63 for x in given if type(x) is int):
            return pa.int64()
        return pa.string()
    if kinds <= {int, float}:
        return pa.float64()
    return pa.string()


def objects_in(data: bytes, scan: Scan) -> Iterator[dict[str, Any]]:
    """Reading names the lines that hold none."""
    for start, stop in zip(scan.starts.tolist(), scan.stops.tolist(), strict=True):
        with contextlib.suppress(Mismatch):
            yield parse_object(data[start:stop])


def paths_in(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """The path to each value that is not null, with all that its column's type depends on."""
    if isinstance(value, dict | list) and depth <= MOST_LEVELS:
        keyed = value.items() if isinstance(value, dict) else (("", item) for item in value)
        for key, item in keyed:
            yield from paths_in(item, f"{path}/{key}" if path and key else path or key, depth + 1)
    elif value is not None:
        yield path, (depth, type(value), type(value) is int and not -(2**63) <= value < 2**63)
