"""The plans of `Pack` and `Bucket`."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from input_gen.order.buckets import Buckets, Leftovers
from input_gen.order.packs import packing

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@QUICK
@given(
    st.integers(1, 3).flatmap(
        lambda keys: st.lists(st.tuples(*[st.integers(0, 9)] * keys), min_size=1)
    )
)
def test_packed_examples_lie_end_to_end_within_their_rows(examples):
    lengths = np.array(examples)
    rows, segments, starts = packing(lengths, 9)
    assert list(dict.fromkeys(rows.tolist())) == list(range(rows.max() + 1))
    for own in (rows == row for row in range(rows.max() + 1)):
        assert segments[own].tolist() == list(range(1, own.sum() + 1))
        np.testing.assert_array_equal(starts[own] + lengths[own], lengths[own].cumsum(axis=0))
        assert lengths[own].sum(axis=0).max() <= 9


@QUICK
@given(st.lists(st.integers(0, 12), max_size=80), st.integers(1, 20))
def test_buckets_are_queues_however_the_stream_is_cut(lengths, step):
    buckets, queues, wanted = Buckets([3, 7], [4, 3, 2]), [[], [], []], []
    for row, length in enumerate(lengths):
        number = (length >= 3) + (length >= 7)
        queues[number].append(row)
        if len(queues[number]) == buckets.sizes[number]:
            wanted.append(queues[number])
            queues[number] = []

    def dealt(leftovers):
        found, known, sizes = [], np.zeros(0, int), np.array(lengths, int)
        for first in range(0, len(lengths) + step, step):
            known = np.append(known, np.arange(first, min(first + step, len(lengths))))
            rows, edges, waiting = buckets.deal(
                sizes[known], leftovers if first >= len(lengths) else Leftovers.WAIT
            )
            found += [known[rows[low:high]].tolist() for low, high in itertools.pairwise(edges)]
            known = known[waiting]
        return found

    assert dealt(Leftovers.APART) == wanted + [queue for queue in queues if queue]
    together = dealt(Leftovers.TOGETHER)
    assert sorted(itertools.chain(*together)) == list(range(len(lengths)))
    assert all(len(batch) >= 2 for batch in together[:-1])
    assert dealt(Leftovers.ONLY_FULL) in (together, together[:-1])
