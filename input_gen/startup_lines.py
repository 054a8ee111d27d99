"""Drops the lines that TensorFlow prints as it loads, which nobody can do anything about.

Its libraries write them before they read `TF_CPP_MIN_LOG_LEVEL`. So the standard error goes through
this file, run as a program. Unlike a thread, that also passes on the last words of a crash.
"""

import contextlib
import importlib.abc
import importlib.machinery
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

_HARMLESS = re.compile(
    rb"WARNING: All log messages before absl::InitializeLog"
    rb"|I\d{4} [\d:.]+ +\d+ \S+\] |[\d-]+ [\d:.]+: I \S+\] "  # What is logged as information.
    rb"|To enable the following instructions: "
    rb"|.*\] (Unable to register cu\w+ factory|computation placer already|TF-TRT Warning)"
)


def drop_when_imported() -> None:
    """It does nothing for a user who has asked for every line."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0" and sys.stderr:
        sys.meta_path.insert(0, _Finder())


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "tensorflow":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name)
        if spec and spec.loader:
            spec.loader.exec_module = _filtered()(spec.loader.exec_module)
        return spec


@contextlib.contextmanager
def _filtered() -> Iterator[None]:
    sys.stderr.flush()
    usual = os.dup(2)
    command = [sys.executable, "-I", "-S", __file__]
    # In a session of its own, it is not told of a Ctrl-C.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin
        os.dup2(process.stdin.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(usual, 2)
            os.close(usual)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if not _HARMLESS.match(line):
            os.write(2, line)
