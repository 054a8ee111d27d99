"""Reads the `data_info.csv` tables that describe records written with the TFrecorder helper."""

import csv
import io
import re
from typing import Any

from input_gen.errors import SpecError, listing, unknown
from input_gen.io.storage import read_text
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, Shape

FILE_NAME = "data_info.csv"

_COLUMNS = ("name", "type", "shape", "isbyte", "length_type", "default")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LENGTH_TYPES = {"fixed": False, "var": True}
_NO_DEFAULT = ("", "nan", "none", "null", "na", "n/a")


def read_data_info(path: str) -> dict[str, FeatureSpec]:
    specs: dict[str, FeatureSpec] = {}
    for line, row in _rows(path):
        try:
            if not row["name"] or row["name"] in specs:
                raise SpecError("Each row needs a name of its own.")
            specs[row["name"]] = _spec(row)
        except ValueError as error:
            raise SpecError(f"{path}, line {line} ({row['name']!r}): {error}") from None
    if not specs:
        raise SpecError(f"{path} has a header, but no row for any feature.")
    for name in list(specs):
        if name in specs and f"{name}_shape" in specs:
            specs[name] = _with_own_shape(specs[name], name, specs.pop(f"{name}_shape"), path)
    return specs


def _rows(path: str) -> list[tuple[int, dict[str, str]]]:
    """The rows below the header, with their line numbers. The header tells the separator."""
    text = read_text(path)
    nearest: set[str] = set()
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            table = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise SpecError(f"{path}, line {reader.line_num}: {error}.") from None
        for position, (_, cells) in enumerate(table):
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            nearest = max(nearest, set(_COLUMNS).intersection(header), key=len)
            if len(nearest) == len(_COLUMNS):
                below = [(line, row) for line, row in table[position + 1 :] if any(row)]
                return [
                    (line, _by_column(header, row, f"{path}, line {line}")) for line, row in below
                ]
    raise SpecError(
        f"{path} has no header with the columns {', '.join(_COLUMNS)}: "
        f"{listing(set(_COLUMNS) - nearest)} cannot be found."
    )


def _by_column(header: list[str], cells: list[str], place: str) -> dict[str, str]:
    if any(cells[len(header) :]) or any(cell.count("(") > cell.count(")") for cell in cells):
        raise SpecError(f'{place} has too many cells. Put a shape in quotes, as in "(28, 28)".')
    return dict(zip(header, cells + [""] * len(header), strict=False))


def _spec(row: dict[str, str]) -> FeatureSpec:
    dtype = FeatureSpec((), re.sub(r"^(tf|np)\.", "", row["type"].lower())).dtype
    shape = _shape(row["shape"])
    if _choice("length_type", row, _LENGTH_TYPES) and None not in shape:
        shape = (None, *shape[1:])
    is_raw = _choice("isbyte", row, _BOOLEANS) and dtype != dtypes.string
    default = None if row["default"].lower() in _NO_DEFAULT else _default(row["default"], dtype)
    # Several varying axes are settled by the `<name>_shape` row, which must then be there.
    shape_key = f"{row['name']}_shape" if shape.count(None) > 1 else None
    return FeatureSpec(
        shape, dtype, data_format="raw" if is_raw else None, default=default, shape_key=shape_key
    )


def _choice(column: str, row: dict[str, str], choices: dict[str, bool]) -> bool:
    if row[column].lower() not in choices:
        raise SpecError(unknown(column, row[column], choices))
    return choices[row[column].lower()]


def _shape(text: str) -> Shape:
    sizes = text.strip("()[]").replace(",", " ").lower().split()
    if not text or not all(size.isdecimal() or size in ("none", "-1") for size in sizes):
        raise SpecError(f"The shape must look like () or (28, 28, 1), but it is {text!r}.")
    return tuple(int(size) if size.isdecimal() else None for size in sizes)


def _default(text: str, dtype: dtypes.DType) -> Any:
    if dtype == dtypes.string:
        return text
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    # A decimal comma, unless three digits follow it, which could be thousands.
    text = re.sub(r"^([+-]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", text)
    try:
        whole = re.fullmatch(r"([+-]?\d+)(\.0*)?", text)  # A float would round a long one.
        if whole:
            return int(whole[1])
        return float(text)
    except ValueError:
        raise SpecError(f"The default must be a number such as 7 or 0.5, not {text!r}.") from None


def _with_own_shape(spec: FeatureSpec, name: str, sizes: FeatureSpec, path: str) -> FeatureSpec:
    if sizes.data_format or not sizes.dtype.is_integer:
        raise SpecError(f"{path}: '{name}_shape' holds shapes, so it must be int64 and not isbyte.")
    rank = (sizes.shape[0] if sizes.shape else 1) or len(spec.shape)
    return spec.replace(shape=(None,) * rank, shape_key=f"{name}_shape")
