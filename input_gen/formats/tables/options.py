"""`TableOptions`: what a user says of how tables are written."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from input_gen.errors import unknown
from input_gen.specs.feature_spec import DAY, MICROSECOND, FeatureSpec

PARQUET, ARROW, ORC = COLUMNAR = ("parquet", "arrow", "orc")
CSV = "csv"
JSONL = "jsonl"
TEXT = "text"
_FORMATS = (*COLUMNAR, CSV, JSONL, TEXT)
DOUBLE, BACKSLASH, NO_QUOTING = _QUOTINGS = ("double", "backslash", "none")
ROW_ID = " row id"
TABLE_ID = " table id"
"""Columns that every table has, by which `predict` finds a row again."""
_ALSO_CALLED = {"tsv": CSV, "json": JSONL, "ndjson": JSONL, "feather": ARROW, "txt": TEXT}
_TIMES = {"date": DAY, "datetime": MICROSECOND, "timestamp": MICROSECOND}
_OF_PYTHON = {"str": "string", "int": "int64", "float": "float64"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Mappings are pairs, so that options can be a key.

    Attributes:
        na_values: A column, or `None` for all, and a spelling of null.
        dtypes: A column, and the spec of one of its values.
    """

    format: str | None = None
    column_names: tuple[str, ...] | None = None
    delimiter: str | None = None
    na_values: tuple[tuple[str | None, str], ...] = ()
    list_separator: str | None = None
    encoding: str = "utf-8"
    quoting: str | None = None
    exclude: tuple[str, ...] = ()
    dtypes: tuple[tuple[str, FeatureSpec], ...] = ()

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
        quoting: str | None = None,
        exclude: Iterable[str] | None = (),
        dtypes: Mapping[str, Any] | None = None,
    ) -> "TableOptions":
        """The options as users give them, checked."""
        if format is not None:
            format = _ALSO_CALLED.get(name := str(format).lower().lstrip("."), name)
            if format not in _FORMATS:
                raise ValueError(unknown("format", format, _FORMATS))
        if isinstance(column_names, str):
            raise TypeError(f"column_names must be a list of names, not {column_names!r}.")
        if delimiter in ("\\t", "tab"):
            delimiter = "\t"
        if delimiter is not None and (not delimiter or set(delimiter) & set('"\r\n\\')):
            raise ValueError(
                "delimiter must be text such as ';', '\\t' or '::', with no quote, backslash or "
                f"line break, not {delimiter!r}. It is no regular expression: ' ' takes any blanks."
            )
        if quoting is not None and (quoting := str(quoting).lower()) not in _QUOTINGS:
            raise ValueError(unknown("quoting", quoting, _QUOTINGS))
        if not isinstance(dtypes, Mapping | None):
            raise TypeError(f"dtypes must be a dict, as in {{'zip': 'string'}}, not {dtypes!r}.")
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
            quoting=quoting,
            exclude=tuple(_texts(exclude)),
            dtypes=tuple((str(key), _value_spec(x)) for key, x in (dtypes or {}).items()),
        )

    def nulls_of(self, column: str) -> list[str]:
        return [text for name, text in self.na_values if name in (None, column)]


def _texts(given: Any) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str | int | float):
        return [str(given)]
    return sorted(map(str, given))


def _value_spec(dtype: Any) -> FeatureSpec:
    name = str(getattr(dtype, "__name__", dtype)).lower()
    if name in _TIMES:
        return FeatureSpec((), "int64", time_unit=_TIMES[name])
    return FeatureSpec((), _OF_PYTHON.get(name, dtype))
