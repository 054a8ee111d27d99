"""List the available generators, models and preset gin files.

input-gen list
"""

import inspect
from collections.abc import Sequence

from input_gen.cli import configuration, terminal
from input_gen.registry import registered
from input_gen.training.model import Model

define_flags = terminal.define_json_flag


def run(args: Sequence[str]) -> None:
    terminal.refuse_arguments(args)
    presets = configuration.presets()
    classes = {name: x for name, x in configuration.configurables().items() if isinstance(x, type)}
    found = {
        "generators": {
            f"{name} ({cls.__name__})": _headline(cls.__doc__) for name, cls in registered().items()
        },
        "models": {
            name: _headline(cls.__doc__)
            for name, cls in sorted(classes.items())
            if issubclass(cls, Model) and not inspect.isabstract(cls)
        },
        "presets": {
            name: _headline(path.read_text(encoding="utf-8")) for name, path in presets.items()
        },
    }
    if not terminal.printed_as_json(found):
        for title, entries in found.items():
            terminal.print_table(
                (title.capitalize(), ""), [(f"  {k}", x) for k, x in entries.items()]
            )
            print()


def _headline(text: str | None) -> str:
    return (text or "").strip().lstrip("# ").partition("\n")[0].partition(". ")[0].rstrip(".")
