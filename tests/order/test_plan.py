"""The plans, on made-up data. `test_imports.py` runs this file where TensorFlow cannot load."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from input_gen.columns.rows import offsets_of, ranges
from input_gen.order.by_chunks import Chunks, Held, by_chunks
from input_gen.order.by_numbers import by_numbers
from input_gen.order.by_parts import Streams, by_parts, in_stored_order
from input_gen.order.lanes import LANES, Lanes
from input_gen.order.options import Order
from input_gen.order.quotas import Draws
from input_gen.order.shares import Shard, share_of
from input_gen.order.sizes import buffer_examples, chunking

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
sizes = st.lists(st.integers(0, 60), min_size=1, max_size=50).filter(any)
seeds, windows, starts = st.integers(0, 99), st.integers(1, 300), st.integers(0, 4000)
kinds = st.sampled_from(["chunks", "parts", "numbers"])
EPOCHS = 3


class Numbered(Chunks):
    """Chunks whose rows are their own numbers."""

    def __init__(self, counts, per_window):
        self.counts, self.edges = np.array(counts), offsets_of(counts)
        self.count, self.per_window, self.rows_read = len(counts), per_window, 0

    def read(self, chunks, epoch=0):
        rows = ranges(self.edges[chunks], self.counts[chunks])
        self.rows_read += len(rows)
        return Held(self.counts[chunks], lambda numbers: {"id": rows[numbers]})

    def sizes(self):
        return self.counts

    def first_ids(self):
        return self.edges[:-1]


def streams(counts, *, are_counted, opened=None):
    def read(part, epoch):
        (opened if opened is not None else []).append(part)
        rows = np.arange(*offsets_of(counts)[part : part + 2])
        return ({"id": rows[at : at + 7]} for at in range(0, len(rows), 7))

    # The weights are only a guess at the counts, as the bytes of compressed files are.
    weights = [count + 9 * (part % 3) for part, count in enumerate(counts)]
    known = {"counts": counts, "in_an_epoch": sum(counts)} if are_counted else {"counts": None}
    return Streams(read=read, weights=weights, **known)


def stream(kind, counts, window, seed, *, shard=None, start=0, are_counted=True, lanes=None):
    options = {"seed": seed, "shuffle": True, "epochs": EPOCHS, "member_lanes": lanes}
    order = Order(shard=shard or Shard(), window=window, **options)
    if kind == "numbers":
        found = by_numbers(Held(np.array(counts), lambda each: {"id": each}), order, start)
    elif kind == "parts":
        found = by_parts(streams(counts, are_counted=are_counted), window, order, start)
    else:
        chunks = Numbered(counts, -(-window // 30))
        found = by_chunks(chunks, chunks.sizes() if are_counted else None, order, start)
    return [row for rows in found for row in rows["id"].tolist()]


@pytest.mark.slow
@quick
@given(kinds, sizes, windows, seeds)
def test_each_epoch_holds_each_row_once_whether_or_not_counts_are_known(kind, counts, window, seed):
    whole = stream(kind, counts, window, seed, are_counted=False)
    epochs = np.reshape(whole, (EPOCHS, -1))
    assert (np.sort(epochs) == np.arange(sum(counts))).all()
    assert whole == stream(kind, counts, window, seed)


@pytest.mark.slow
@quick
@given(kinds, sizes, windows, seeds, st.sampled_from([1, 2, 4, 8, 16, 32]), starts, st.data())
def test_a_host_serves_its_positions_of_one_stream(kind, counts, window, seed, hosts, start, data):
    whole, host = stream(kind, counts, window, seed), data.draw(st.integers(0, hosts - 1))
    wanted = [row for at, row in enumerate(whole) if at >= start and at % hosts == host]
    for are_counted in (True, False):
        options = {"shard": Shard(host, hosts), "start": start, "are_counted": are_counted}
        assert stream(kind, counts, window, seed, **options) == wanted


@pytest.mark.slow
@quick
@given(kinds, sizes, windows, seeds, st.sampled_from([3, 5, 6, 33]), starts)
def test_other_host_counts_divide_each_epoch_evenly(kind, counts, window, seed, hosts, start):
    whole = np.full(EPOCHS * sum(counts), -1)
    for host in range(hosts):
        whole[host::hosts] = stream(kind, counts, window, seed, shard=Shard(host, hosts))
    assert (np.sort(whole.reshape(EPOCHS, -1)) == np.arange(sum(counts))).all()
    resumed = stream(kind, counts, window, seed, shard=Shard(0, hosts), start=start * hosts)
    assert resumed == whole[start * hosts :: hosts].tolist()


@quick
@given(sizes, starts, st.booleans())
def test_stored_order_goes_on_anywhere(counts, start, are_counted):
    found = in_stored_order(streams(counts, are_counted=are_counted), Order(epochs=EPOCHS), start)
    wanted = [*range(sum(counts))] * EPOCHS
    assert [row for rows in found for row in rows["id"].tolist()] == wanted[start:]


def default_chunking(example_bytes, total_bytes, lanes):
    return chunking(example_bytes, total_bytes, buffer_examples(example_bytes, total_bytes), lanes)


@pytest.mark.slow
@settings(quick, max_examples=30)
@given(st.integers(30, 200_000), st.integers(1000, 300_000), st.sampled_from([2, 5, 32]))
def test_all_hosts_together_read_little_more_than_the_data(example_bytes, examples, hosts):
    lanes = Lanes.of(Shard(0, hosts)).count
    chunk_bytes, per_window = default_chunking(example_bytes, examples * example_bytes, lanes)
    chunks = Numbered(np.bincount(np.arange(examples) * example_bytes // chunk_bytes), per_window)
    for host in range(hosts):
        list(by_chunks(chunks, chunks.sizes(), Order(shard=Shard(host, hosts), shuffle=True), 0))
    assert examples <= chunks.rows_read <= 1.2 * examples


@quick
@given(st.integers(17, 10**7), st.integers(1, 10**10))
def test_a_window_is_bounded_by_bytes(example_bytes, examples):
    chunk_bytes, per_window = default_chunking(example_bytes, examples * example_bytes, LANES)
    assert chunk_bytes * per_window <= 2**27


def test_a_far_position_opens_only_the_parts_that_it_needs():
    opened, order = [], Order(shard=Shard(1, 4), shuffle=True, epochs=None)
    source = streams([100] * 640, are_counted=True, opened=opened)
    next(by_parts(source, 320, order, 10**15 + 33_333))
    assert 0 < len(opened) <= 20


# With this many parts, no queue is so much heavier than the rest that it owes an eleventh row.
@pytest.mark.slow
@pytest.mark.parametrize("parts", [1000, 10_000])
def test_a_short_first_window_opens_one_part_for_each_lane(parts):
    opened = []
    source = streams([10] * parts, are_counted=False, opened=opened)
    source = dataclasses.replace(source, first_window=10 * LANES)
    windows = by_parts(source, 10_240, Order(shuffle=True), 0)
    first = next(windows)["id"].tolist()
    assert len(opened) == LANES
    rest = [row for rows in windows for row in rows["id"].tolist()]
    assert sorted(first + rest) == list(range(10 * parts))


@pytest.mark.slow
@settings(quick, max_examples=15)
@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=4), st.integers(64, 4096), seeds)
def test_a_mixture_draws_exact_shares_and_its_members_follow_its_lanes(weights, round_size, seed):
    def mixed(shard):
        draws = Draws.make(weights, round_size, Lanes.of(shard), seed)
        own = [
            iter(stream("chunks", [50] * 40, 900, n, shard=shard, lanes=draws.lanes_of(n)))
            for n in range(len(weights))
        ]
        members = itertools.islice(draws.own_from(0).tolist(), 4096 // shard.count)
        return [(member, next(own[member])) for member in members]

    whole = mixed(Shard())
    assert mixed(Shard(5, 8)) == whole[5::8]
    drawn = np.bincount([member for member, _ in whole[:round_size]], minlength=len(weights))
    assert np.abs(drawn - np.divide(weights, sum(weights)) * round_size).max() <= len(weights)


@quick
@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=60).filter(any), st.integers(2, 16))
def test_shares_are_fair_for_any_sizes(weights, hosts):
    shares = [share_of(weights, Shard(index, hosts)) for index in range(hosts)]
    loads = [sum(piece.size(weights[piece.part]) for piece in share) for share in shares]
    assert sum(loads) == sum(weights) and max(loads) <= 1.1 * min(loads) + 2


def test_shares_are_whole_parts_when_there_are_enough():
    shares = [share_of(np.arange(100, 108).tolist(), Shard(index, 4)) for index in range(4)]
    assert sorted(piece.part for share in shares for piece in share) == list(range(8))


@pytest.mark.parametrize("kind", ["parts", "chunks"])
@pytest.mark.parametrize("count", [16, 32, 64])
def test_a_tiny_part_is_shuffled_anew_in_each_epoch_and_by_each_seed(kind, count):
    firsts = {stream(kind, [count], 1000, seed)[0] for seed in range(20)}
    found = stream(kind, [count], 1000, 0)
    assert len(firsts) > 8 and list(found[:count]) != list(found[count : 2 * count])
