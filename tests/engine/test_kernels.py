"""Each kernel against the library call that does the same more slowly."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from input_gen.engine.columns.shuffle import reordered
from input_gen.engine.columns.values import take_ranges
from input_gen.formats.tables import splitting
from input_gen.formats.tables.scanner import Syntax, scan_rows


@given(st.integers(0, 99), st.integers(0, 9))
def test_a_shuffled_batch_is_what_arrow_takes(seed, offset):
    random, rows = np.random.default_rng(seed), 9000
    columns = {}
    for kind in ("int64", "float32", "uint8", "float16", "int64", "uint32"):
        nulls = random.random(rows) < random.choice([0, 0.3, 1])
        columns[f"{len(columns)}"] = pa.array(random.integers(0, 99, rows).astype(kind), mask=nulls)
    for longest in (0, 9, 40):
        strings = [random.bytes(size) for size in random.integers(0, longest + 1, rows)]
        columns[f"{len(columns)}"] = pa.array(strings, mask=random.random(rows) < 0.1)
    columns["lists"] = pa.array([[1] * (row % 3) for row in range(rows)])
    batch = pa.record_batch(columns).slice(offset)
    order = random.permutation(len(batch))[: rows - 100]
    found = reordered(batch, order)
    found.validate(full=True)
    assert found.equals(batch.take(order))


cells = st.sampled_from(
    ["", "7", "a b", " a", '""', '"a,b"', '"a""b"', '"a\nb"', "5'1\"", "x" * 30]
)


@settings(max_examples=30 * settings().max_examples)
@given(
    st.lists(st.lists(cells, min_size=2, max_size=3), min_size=1, max_size=4),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["double", "none"]),
    st.sets(st.integers(0, 2), min_size=1),
)
def test_cells_are_those_of_arrows_reader(rows, newline, quoting, wanted):
    data, syntax = "".join(",".join(row) + newline for row in rows).encode(), Syntax(b",", quoting)
    scan, width = scan_rows(data, syntax, np.array([len(data)])), len(rows[0])
    found = []
    for split in (splitting.split, splitting.split_quickly):
        try:
            found.append(split(data, scan, syntax, width, {at % width for at in wanted}))
        except pa.ArrowInvalid:
            found.append(None)
    assert found[0] == found[1]


def test_plain_rows_never_reach_arrows_reader(monkeypatch):
    monkeypatch.setattr(splitting, "split", None)
    data = b"".join(b'%d,"a,%d",\n' % (row, row) for row in range(700))
    found = splitting.split_quickly(data, scan_rows(data, Syntax(), None), Syntax(), 3, [2, 1])
    assert found[1].to_pylist() == [f"a,{row}" for row in range(700)]
    assert found[2].null_count == 700


@pytest.mark.parametrize(("first", "count"), [(-1, 1), (3, 2), (9, 1)])
def test_a_range_beyond_its_array_is_refused(first, count):
    with pytest.raises(IndexError):
        take_ranges(np.arange(4), np.array([2, first]), np.array([0, count]))
