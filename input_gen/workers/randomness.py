"""The global generators of `random`, NumPy and PyTorch, which users' code draws from."""

import contextlib
import hashlib
import pickle
import random
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

State = bytes

_lock = threading.RLock()


def seed_globals(facts: np.ndarray) -> None:
    """Seeds them from some integers. All three are Mersenne Twisters, so each gets its own seed."""
    for_random, for_numpy, for_torch = struct.unpack("<QII", _digest(facts, b"globals"))
    random.seed(for_random)
    np.random.seed(for_numpy)
    if torch := loaded_torch():
        torch.default_generator.manual_seed(for_torch)


def generator_of(facts: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(_digest(facts, b"rng"), "little"))


def state() -> State:
    torch = loaded_torch()
    of_torch = torch.get_rng_state().numpy().tobytes() if torch else None
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False), of_torch))


def restore(saved: State) -> None:
    of_random, of_numpy, of_torch = pickle.loads(saved)
    random.setstate(of_random)
    np.random.set_state(of_numpy)
    if of_torch and (torch := loaded_torch()):
        torch.set_rng_state(torch.frombuffer(bytearray(of_torch), dtype=torch.uint8))


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Lets one thread at a time seed them, and then puts them back as they were."""
    with _lock:
        saved = state()
        try:
            yield
        finally:
            restore(saved)


def loaded_torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "get_rng_state") else None  # It may be half imported.


def _digest(facts: np.ndarray, purpose: bytes) -> bytes:
    return hashlib.blake2b(facts.astype("<i8").tobytes(), digest_size=16, person=purpose).digest()
