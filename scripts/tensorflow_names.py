"""Prints every public name of the installed TensorFlow, and every module that it can import.

What 2.15 prints, and a newer line does not print under `input-gen run`, is missing from the bridge.
Modules that the bridge supplies have no file, so give it 2.15's list to have those tried.
"""

import contextlib
import importlib
import pathlib
import sys
from collections.abc import Iterator
from types import ModuleType

import tensorflow as tf

_DEEPEST = 8


def public_names(module: ModuleType, path: str) -> Iterator[str]:
    for name in dir(module):
        if name.startswith("_") or (name == "compat" and path != "tf"):
            continue
        with contextlib.suppress(AttributeError, ImportError, TypeError):
            member = getattr(module, name)
            yield f"{path}.{name}"
            is_api = isinstance(member, ModuleType) and "api" in getattr(member, "__file__", "")
            if is_api and path.count(".") < _DEEPEST:
                yield from public_names(member, f"{path}.{name}")


def modules(expected: list[str]) -> Iterator[str]:
    root = pathlib.Path(tf.__file__).parents[1]
    files = (path.relative_to(root).with_suffix("") for path in root.glob("tensorflow/**/*.py"))
    found = {".".join(path.parts).removesuffix(".__init__") for path in files}
    yield from found
    for name in {each for each in expected if each.startswith("tensorflow.")} - found:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
            yield name


if __name__ == "__main__":
    listed = pathlib.Path(sys.argv[1]).read_text().split() if sys.argv[1:] else []
    print(*sorted({*public_names(tf, "tf"), *modules(listed)}), sep="\n")
