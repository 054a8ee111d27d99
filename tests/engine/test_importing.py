"""A large import pauses the garbage collector, and leaves it as it was."""

import gc

import pytest

from input_gen.base.lazy import importing


def test_the_collector_runs_again_after_an_import_that_fails():
    with pytest.raises(ImportError), importing():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
    assert gc.get_freeze_count() == 0


def test_what_a_program_has_frozen_stays_frozen():
    gc.freeze()
    try:
        with importing():
            pass
        assert gc.get_freeze_count() > 0
    finally:
        gc.unfreeze()
