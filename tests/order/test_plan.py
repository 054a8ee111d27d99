"""The order's own arithmetic. `test_imports.py` runs this file where TensorFlow cannot load."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.shares import Shard, share_of
from input_gen.order.sizes import window_examples
from input_gen.order.windows import Window, queues_of, units_of_windows

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
weights = st.lists(st.integers(1, 60), min_size=1, max_size=200)


@quick
@given(weights, st.integers(1, 9), st.booleans())
def test_an_epoch_takes_each_unit_once(weights, count, begins_short):
    windows = units_of_windows(np.array(weights), count, Order(), 0, begins_short=begins_short)
    for groups in (windows, queues_of(weights, count, Order(), 0)):
        assert sorted(np.concatenate(groups)) == list(range(len(weights)))


def test_the_first_windows_of_many_objects_are_short_and_double():
    first, second = (
        list(map(len, units_of_windows(np.ones(2000), 2, Order(), epoch, begins_short=True)))
        for epoch in (0, 1)
    )
    assert first == [LANES, 32, 64, 128, 744, 1000] and second == [1000, 1000]


@quick
@given(st.integers(0, 99), st.integers(1, 2000), st.sampled_from([2, 3, 32]), st.booleans())
def test_a_host_takes_its_rows_from_its_stretch_of_a_window(position, count, hosts, is_all):
    window, rows = Window(epoch=0, number=0, position=position, count=count, is_all=is_all), []
    for order in (Order(shard=Shard(host, hosts)) for host in range(hosts)):
        own, (low, high) = window.shuffled(order, 0).tolist(), window.stretch(order, 0)
        assert all(low <= row < high for row in own)
        rows += own
    assert sorted(rows) == list(range(count))


@quick
@given(st.integers(17, 10**7), st.integers(1, 10**10))
def test_a_window_is_bounded_by_bytes(example_bytes, examples):
    assert window_examples(example_bytes, examples * example_bytes) * example_bytes <= 2**27


@quick
@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=60).filter(any), st.integers(2, 16))
def test_shares_are_fair_for_any_sizes(weights, hosts):
    shares = [share_of(weights, Shard(index, hosts)) for index in range(hosts)]
    loads = [sum(piece.size(weights[piece.unit]) for piece in share) for share in shares]
    assert sum(loads) == sum(weights) and max(loads) <= 1.1 * min(loads) + 2


def test_shares_are_whole_units_when_there_are_enough():
    shares = [share_of(np.arange(100, 108).tolist(), Shard(index, 4)) for index in range(4)]
    assert sorted(piece.unit for share in shares for piece in share) == list(range(8))
