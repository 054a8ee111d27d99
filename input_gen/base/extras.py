"""Imports the packages that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs the package {error.name}. Install input-gen with the extra {extra!r}: "
            f'`pip install ".[{extra}]"` in its folder.'
        ) from None
