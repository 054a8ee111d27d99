import pytest

from input_gen.engine.workers import pool


@pytest.fixture(autouse=True)
def _new_workers():
    """The pool is the process's, and its workers keep what the code of earlier tests imported."""
    if shared := pool._shared.get("pool"):
        for worker in shared.workers:
            worker.end()
