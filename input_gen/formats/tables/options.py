"""`TableOptions`: what a user says of how tables are written."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from input_gen.base.errors import unknown

PARQUET, ARROW, ORC = COLUMNAR = ("parquet", "arrow", "orc")
CSV, JSONL, TEXT = ("csv", "jsonl", "text")
_FORMATS = (*COLUMNAR, CSV, JSONL, TEXT)
_ALSO_CALLED = {"tsv": CSV, "json": JSONL, "ndjson": JSONL, "feather": ARROW, "txt": TEXT}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """`na_values` holds pairs of a column, or `None` for all, and a spelling of null."""

    format: str | None = None
    column_names: tuple[str, ...] | None = None
    delimiter: str | None = None
    na_values: tuple[tuple[str | None, str], ...] = ()
    list_separator: str | None = None
    encoding: str = "utf-8"

    @classmethod
    def of(
        cls,
        *,
        format: str | None = None,
        column_names: Iterable[str] | None = None,
        delimiter: str | None = None,
        na_values: Any = None,
        list_separator: str | None = None,
        encoding: str = "utf-8",
    ) -> "TableOptions":
        """The options as users give them, checked."""
        if format is not None:
            format = _ALSO_CALLED.get(name := str(format).lower().lstrip("."), name)
            if format not in _FORMATS:
                raise ValueError(unknown("format", format, _FORMATS))
        if isinstance(column_names, str):
            raise TypeError(f"column_names must be a list of names, not {column_names!r}.")
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise ValueError(
                f"delimiter must be one ASCII character, such as ';' or '\\t', not {delimiter!r}."
            )
        if list_separator is not None and not (isinstance(list_separator, str) and list_separator):
            raise ValueError(f"list_separator must be text such as '|', not {list_separator!r}.")
        try:
            encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(
                f"Unknown encoding {encoding!r}. Usual ones are 'utf-8', 'utf-16' and 'cp1252'."
            ) from None
        by_column = na_values if isinstance(na_values, Mapping) else {None: na_values}
        return cls(
            format=format,
            column_names=None if column_names is None else tuple(map(str, column_names)),
            delimiter=delimiter,
            na_values=tuple((key, x) for key, each in by_column.items() for x in _texts(each)),
            list_separator=list_separator,
            encoding=encoding,
        )

    def nulls_of(self, column: str) -> list[str]:
        return [text for name, text in self.na_values if name in (None, column)]


def _texts(given: Any) -> list[str]:
    if given is None:
        return []
    return [str(given)] if isinstance(given, str | int | float) else sorted(map(str, given))
