"""Text for a terminal: tables that fit it, and no control characters from the data."""

import re
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import flags

from input_gen.training.run_folder import to_json

_GAP = "  "
_NARROWEST = 8


def define_json_flag() -> None:
    flags.DEFINE_bool("json", False, "Print the results as JSON.")


def printed_as_json(facts: Any) -> bool:
    if flags.FLAGS.json:
        print(to_json(facts, indent=1))
    return bool(flags.FLAGS.json)


def as_lists(value: Any) -> Any:
    """An example's value in plain Python, at any depth of ragged lists."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        return [as_lists(item) for item in value]
    if isinstance(value, bytes):
        return value
    return np.asarray(value).tolist()


def printable(text: object, *, keep_lines: bool = False) -> str:
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else repr(char)[1:-1]
        for char in str(text)
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Cuts the widest columns to fit, and goes on in another table if there are too many."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    room = shutil.get_terminal_size((100, 24)).columns
    most = max(room // (_NARROWEST + 4 + len(_GAP)), 6)
    for start in range(0, len(header), most):
        part = [row[start : start + most] for row in cells]
        widths = [max(map(len, column)) for column in zip(*part, strict=True)]
        while sum(widths) + len(_GAP) * (len(widths) - 1) > room and max(widths) > _NARROWEST:
            excess = sum(widths) + len(_GAP) * (len(widths) - 1) - room
            widths[widths.index(max(widths))] -= max(min(excess, max(widths) - room), 1)
        print(end="\n" if start else "")
        for row in part:
            cut = (x if len(x) <= w else x[: w - 1] + "…" for x, w in zip(row, widths, strict=True))
            print(_GAP.join(x.ljust(w) for x, w in zip(cut, widths, strict=True)).rstrip())


def number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)


def print_results(results: Mapping[str, Mapping[str, Any]]) -> None:
    for name, metrics in results.items():
        lines: dict[str, list[str]] = {name: []}  # One for each slice.
        for key, x in metrics.items():
            sliced = re.fullmatch(r"([^=]*)/([^/=]*=.*)", key, re.DOTALL)
            metric, title = (sliced[1], f"  {sliced[2]}") if sliced else (key, name)
            text = f"{metric} {x:.4f}" if isinstance(x, float) else f"{metric} {x}"
            lines.setdefault(title, []).append(text)
        for title, texts in lines.items():
            print(printable(f"{title}: {', '.join(texts)}"))


def refuse_arguments(args: Sequence[str]) -> None:
    if args:
        raise ValueError(f"This command takes only flags, but it got {args[0]!r}. See --help.")
