"""Locks on a model folder. Object stores have none, and there these do nothing."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import filelock

from input_gen.io.filesystems import is_local
from input_gen.io.locks import locked


@contextlib.contextmanager
def only_trainer_of(model_dir: str) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_lock(model_dir, "trainer", timeout=0))
        except filelock.Timeout:
            raise RuntimeError(
                f"Another process is training in {model_dir}, and two would overwrite each "
                "other's checkpoints. Stop it, or choose another model_dir. The hosts of one run "
                "need a TF_CONFIG."
            ) from None
        yield


def waiting_for(model_dir: str, name: str) -> contextlib.AbstractContextManager[Any]:
    return _lock(model_dir, name, timeout=-1)


def _lock(model_dir: str, name: str, *, timeout: int) -> contextlib.AbstractContextManager[Any]:
    folder = model_dir
    if not is_local(folder):
        return contextlib.nullcontext()
    os.makedirs(folder, exist_ok=True)
    return locked(os.path.join(folder, f".{name}.lock"), timeout=timeout)
