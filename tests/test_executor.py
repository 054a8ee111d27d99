import functools
import itertools
import threading
import time
from concurrent import futures

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_gen.engine.executor import MOST_BYTES, Executor
from input_gen.engine.tasks import serial_time, stop_if_abandoned
from tests.helpers import wait_until

threads = st.sampled_from([0, 1, 2, 16, 96])


def after(milliseconds, value):
    time.sleep(milliseconds / 1000)
    return value


@given(threads, st.lists(st.integers(0, 3), max_size=30))
def test_results_come_in_the_order_of_their_tasks(count, delays):
    tasks = [functools.partial(after, delay, n) for n, delay in enumerate(delays)]
    assert list(Executor(count).run("test", tasks)) == list(range(len(delays)))
    assert Executor(count).run_together("test", tasks, 30) == list(range(len(delays)))


@given(threads, st.lists(st.lists(st.integers(0, 2), max_size=6), max_size=8), st.integers(1, 9))
def test_streams_come_one_after_the_other(count, delays, most):
    streams = (map(after, own, itertools.count(100 * n)) for n, own in enumerate(delays))
    found = Executor(count).chain("test", streams, MOST_BYTES // 32, most)
    assert list(found) == [100 * n + at for n, own in enumerate(delays) for at in range(len(own))]


def test_tasks_run_side_by_side():
    barrier = threading.Barrier(16)
    assert sorted(Executor(16).run("test", [lambda: barrier.wait(60)] * 16)) == list(range(16))


def test_bytes_bound_what_runs_ahead_on_any_cores():
    begun = []
    tasks = (functools.partial(begun.append, n) for n in itertools.count())
    next(results := Executor(96).run("test", tasks, MOST_BYTES // 4))
    wait_until(lambda: len(begun) >= 5)
    time.sleep(0.1)
    assert len(begun) == 5
    results.close()


@pytest.mark.parametrize("count", [0, 4])
def test_an_error_comes_after_the_results_before_it(count):
    results = Executor(count).run("test", [lambda: after(30, 1), lambda: 1 / 0, lambda: {}[0]])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_tasks_that_wait_for_tasks_cannot_block_a_full_pool():
    def outer():
        return sum(Executor(2).run_together("test", [lambda: 1] * 2, 2))

    assert Executor(2).run_together("test", [outer] * 20, 20) == [2] * 20


def test_a_long_task_ends_once_its_result_is_not_wanted():
    has_begun, has_ended = threading.Event(), threading.Event()

    def endless():
        has_begun.set()
        with pytest.raises(futures.CancelledError):
            while True:
                stop_if_abandoned()
        has_ended.set()

    results = Executor(2).run("test", [lambda: has_begun.wait(60), endless])
    assert next(results)
    results.close()
    assert has_ended.wait(60)


def test_a_steps_serial_time_is_its_cpu_time_over_the_tasks_that_could_run_at_once():
    def spin():
        end = time.thread_time() + 0.02
        while time.thread_time() < end:
            pass

    with serial_time() as seconds:
        Executor(2).run_together("four tasks", [spin] * 4, 4)
    assert seconds["four tasks"] == pytest.approx(0.02, rel=0.3)
