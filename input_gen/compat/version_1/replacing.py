"""Finds and replaces the names of `tf.compat.v1`, of whose modules there are two copies."""

import contextlib
import functools
import importlib
from typing import Any

import tensorflow as tf


def found_at(path: str) -> Any:
    return functools.reduce(getattr, path.split("."), tf.compat.v1)


def replace(path: str, value: Any) -> None:
    *modules, name = path.split(".")
    setattr(functools.reduce(getattr, modules, tf.compat.v1), name, value)
    with contextlib.suppress(ImportError):
        setattr(importlib.import_module(".".join(["tensorflow.compat.v1", *modules])), name, value)
