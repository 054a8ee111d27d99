"""The order of a made-up source. That is also all that a new source has to be."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import input_gen as ig
from input_gen.engine.arrow_decoder import ArrowDecoder
from input_gen.engine.reader import SourceReader
from input_gen.engine.rows import CELLS, first_id, in_pieces, rows_of_cells
from input_gen.engine.source import Access, Size, Source, Units
from input_gen.generator import BuiltInGenerator
from input_gen.order.lanes import Lanes
from input_gen.order.offsets import offsets_of, ranges
from input_gen.order.options import Order
from input_gen.order.quotas import Draws
from input_gen.order.shares import Shard
from input_gen.order.sizes import range_bytes, window_examples
from input_gen.specs.schema import Schema
from tests.helpers import ID_SPEC

quick = settings(max_examples=60)
sizes = st.lists(st.integers(0, 60), min_size=1, max_size=80).filter(any)
seeds, windows, starts = st.integers(0, 99), st.integers(1, 1500), st.integers(0, 4000)
are_small = st.booleans()
EPOCHS, VALUE = 3, "features/id"


class Numbers(Source):
    """Units of these many rows, which hold 0, 1, 2 and so on."""

    def __init__(self, counts, *, are_small=False, are_counted=True):
        self.counts, self.are_counted, self.opened = np.array(counts), are_counted, []
        self.size = Size(example_bytes=1, examples=sum(counts))
        self.access = Access(has_small_units=are_small)
        self.decoder = ArrowDecoder(Schema(ID_SPEC), "train", {VALUE: np.zeros(0, int)}, str)

    def list_units(self):
        # The weights are only a guess at the counts, as the bytes of compressed files are.
        return Units.of(self.counts + 1 + self.counts // 7 * (np.arange(len(self.counts)) % 3))

    def count(self, options):
        return self.counts if self.are_counted else None

    def read(self, units, options):
        self.opened += units.tolist()
        numbers = ranges(offsets_of(self.counts)[units], self.counts[units])
        ids = ranges(first_id(units), self.counts[units])
        rows = rows_of_cells(ids, pa.record_batch({VALUE: numbers}))
        return (lambda piece=piece: piece for piece in in_pieces(rows, 25 + len(units) * 100))

    def fingerprint(self):
        return str(self.counts)


def values(source, order, start=0):
    pieces = SourceReader(source, order).rows_from(start)()
    return (value for rows in pieces for value in rows[CELLS].field(VALUE).to_pylist())


def stream(are_small, counts, window, seed, *, shard=None, start=0, are_counted=True, lanes=None):
    options = {"seed": seed, "shuffle": True, "epochs": EPOCHS, "member_lanes": lanes}
    source = Numbers(counts, are_small=are_small, are_counted=are_counted)
    return list(values(source, Order(shard=shard or Shard(), window=window, **options), start))


@pytest.mark.slow
def test_a_source_of_four_methods_keeps_every_promise():
    class MadeUp(BuiltInGenerator):
        def make_source(self, mode):
            return Numbers([7, 0, 20, 3])

    ig.testing.check_generator(MadeUp)


@quick
@given(are_small, sizes, windows, seeds)
def test_each_epoch_holds_each_row_once(are_small, counts, window, seed):
    epochs = np.reshape(stream(are_small, counts, window, seed), (EPOCHS, -1))
    assert (np.sort(epochs) == np.arange(sum(counts))).all()


@pytest.mark.slow
@quick
@given(are_small, sizes, windows, seeds, st.sampled_from([1, 2, 4, 8, 16, 32]), starts, st.data())
def test_a_host_serves_its_positions_of_one_stream(
    are_small, counts, window, seed, hosts, start, data
):
    whole, host = stream(are_small, counts, window, seed), data.draw(st.integers(0, hosts - 1))
    wanted = [row for at, row in enumerate(whole) if at >= start and at % hosts == host]
    for are_counted in (True, False):
        options = {"shard": Shard(host, hosts), "start": start, "are_counted": are_counted}
        assert stream(are_small, counts, window, seed, **options) == wanted


@pytest.mark.slow
@settings(max_examples=30)
@given(are_small, sizes, windows, seeds, st.sampled_from([3, 5, 6, 33]), starts)
def test_other_host_counts_divide_each_epoch_evenly(are_small, counts, window, seed, hosts, start):
    whole = np.full(EPOCHS * sum(counts), -1)
    for host in range(hosts):
        whole[host::hosts] = stream(are_small, counts, window, seed, shard=Shard(host, hosts))
    assert (np.sort(whole.reshape(EPOCHS, -1)) == np.arange(sum(counts))).all()
    resumed = stream(are_small, counts, window, seed, shard=Shard(0, hosts), start=start * hosts)
    assert resumed == whole[start * hosts :: hosts].tolist()


@quick
@given(sizes, starts, st.booleans())
def test_stored_order_goes_on_anywhere(counts, start, are_counted):
    found = values(Numbers(counts, are_counted=are_counted), Order(epochs=EPOCHS), start)
    assert list(found) == ([*range(sum(counts))] * EPOCHS)[start:]


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(30, 200_000), st.integers(1000, 100_000), st.sampled_from([2, 5, 32]))
def test_all_hosts_together_read_little_more_than_the_data(example_bytes, examples, hosts):
    window = window_examples(example_bytes, total := examples * example_bytes)
    size = range_bytes(example_bytes, total, window)
    source = Numbers(np.bincount(np.arange(examples) * example_bytes // size), are_small=True)
    for host in range(hosts):
        list(values(source, Order(shard=Shard(host, hosts), shuffle=True, window=window)))
    assert examples <= source.counts[source.opened].sum() <= 1.2 * examples


def test_a_far_position_opens_only_the_units_that_it_needs():
    order = Order(shard=Shard(1, 4), shuffle=True, epochs=None, window=320)
    next(values(source := Numbers([100] * 640), order, 10**15 + 33_333))
    assert 0 < len(source.opened) <= 20


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=4), st.integers(64, 4096), seeds)
def test_a_mixture_draws_exact_shares_and_its_members_follow_its_lanes(weights, round_size, seed):
    def mixed(shard):
        draws = Draws.make(weights, round_size, Lanes.of(shard), seed)
        own = [
            iter(stream(True, [25] * 80, 900, n, shard=shard, lanes=draws.lanes_of(n)))
            for n in range(len(weights))
        ]
        members = itertools.islice(draws.own_from(0).tolist(), 4096 // shard.count)
        return [(member, next(own[member])) for member in members]

    whole = mixed(Shard())
    assert mixed(Shard(5, 8)) == whole[5::8]
    drawn = np.bincount([member for member, _ in whole[:round_size]], minlength=len(weights))
    assert np.abs(drawn - np.divide(weights, sum(weights)) * round_size).max() <= len(weights)


@pytest.mark.parametrize("are_small", [False, True])
@pytest.mark.parametrize("count", [16, 32, 64])
def test_a_tiny_unit_is_shuffled_anew_in_each_epoch_and_by_each_seed(are_small, count):
    firsts = {stream(are_small, [count], 1000, seed)[0] for seed in range(20)}
    found = stream(are_small, [count], 1000, 0)
    assert len(firsts) > 8 and list(found[:count]) != list(found[count : 2 * count])
