"""Keeps the columns of several sources apart within one dict. A column's name lists its owners."""

from collections.abc import Mapping
from typing import Any


def as_member(number: int, columns: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{number}:{key}": column for key, column in columns.items()}


def of_member(number: int, columns: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, column in columns.items():
        owners, _, key = name.partition(":")
        if str(number) in owners.split(","):
            found[key] = column
    return found
