"""A large import pauses the garbage collector, and leaves it as it was."""

from tests.helpers import run_python


def test_the_collector_is_left_as_it_was():
    code = """if 1:
        import contextlib, gc
        from input_gen.lazy import importing

        with contextlib.suppress(ImportError), importing():
            print(gc.isenabled())
            raise ImportError
        print(gc.isenabled(), gc.get_freeze_count())
        gc.freeze()
        with importing():
            pass
        print(gc.get_freeze_count() > 0)
    """
    assert run_python(code).stdout.split() == ["False", "True", "0", "True"]
