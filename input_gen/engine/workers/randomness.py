"""The global generators of `random`, NumPy and PyTorch, which users' code draws from."""

import contextlib
import hashlib
import random
import struct
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.workers import watchdog


class State(NamedTuple):
    """Two are equal if nothing has drawn between them."""

    of_random: Any
    of_numpy: Any
    of_torch: bytes | None


def seed_globals(facts: np.ndarray) -> None:
    """Seeds them from some integers. All three are Mersenne Twisters, so each gets its own seed."""
    for_random, for_numpy, for_torch = struct.unpack("<QII", _digest(facts, b"globals"))
    random.seed(for_random)
    np.random.seed(for_numpy)
    torch = loaded_torch()
    if torch:
        torch.default_generator.manual_seed(for_torch)


def generator_of(facts: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(_digest(facts, b"rng"), "little"))


def state() -> State:
    of_numpy: Any = np.random.get_state(legacy=False)
    if "key" in of_numpy["state"]:  # An array would not compare to a bool.
        of_numpy["state"]["key"] = of_numpy["state"]["key"].tolist()
    torch = loaded_torch()
    of_torch = torch.get_rng_state().numpy().tobytes() if torch else None
    return State(random.getstate(), of_numpy, of_torch)


def restore(saved: State) -> None:
    random.setstate(saved.of_random)
    np.random.set_state(saved.of_numpy)
    if saved.of_torch:
        torch = loaded_torch()
        torch.set_rng_state(torch.frombuffer(bytearray(saved.of_torch), dtype=torch.uint8))


def loaded_torch() -> Any:
    torch = sys.modules.get("torch")
    # It may be half imported.
    if hasattr(torch, "get_rng_state"):
        return torch
    return None


_changed = threading.Condition()
_borrowers: dict[int, float] = {}
"""By thread, when it last gave a sign of life. Only a stuck one has company here."""


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Lets one thread at a time seed them, and then puts them back as they were.

    A stuck thread is passed over. A generator that waits on an empty queue would otherwise stop
    all other Python code of the process for ever.
    """
    thread = threading.get_ident()
    with _changed:
        _wait_for_the_others(thread)
        _borrowers[thread] = time.monotonic()
        saved = state()
    try:
        yield
    finally:
        with _changed:
            try:
                _wait_for_the_others(thread)
                restore(saved)
            finally:
                del _borrowers[thread]
                _changed.notify_all()


def is_borrowed_here() -> bool:
    return threading.get_ident() in _borrowers


def note_progress() -> None:
    """Shows that the code on this thread is not stuck."""
    thread = threading.get_ident()
    if thread in _borrowers:
        _borrowers[thread] = time.monotonic()


def _wait_for_the_others(thread: int) -> None:
    while True:
        signs = [sign for other, sign in list(_borrowers.items()) if other != thread]
        seconds = max(signs, default=-np.inf) + watchdog.SECONDS_UNTIL_STUCK - time.monotonic()
        if seconds <= 0:
            return
        _changed.wait(seconds)


def _digest(facts: np.ndarray, purpose: bytes) -> bytes:
    return hashlib.blake2b(facts.astype("<i8").tobytes(), digest_size=16, person=purpose).digest()
