import collections
import datetime
import itertools
import json
import threading

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from examples.hdf5_generator import HDF5InputGenerator


class Columns(ig.InputGenerator):
    """`make` gives the columns of some row numbers."""

    def __init__(self, make, counts=(30, 0, 17, 53), **options):
        super().__init__(**options)
        self.make, self.counts, self.calls = make, counts, []

    def list_parts(self):
        return range(len(self.counts))

    def count_examples(self, part):
        return self.counts[part]

    def read_columns(self, part, start, stop):
        self.calls.append((part, start, stop, threading.get_ident()))
        return self.make(np.arange(start, stop) + sum(self.counts[:part]))


def numbered(ids):
    return {"id": ids, "x": np.stack([ids, -ids], axis=1).astype(np.float32)}


def ids(generator, mode="eval", steps=None, **options):
    batches = itertools.islice(generator.batches(mode, **options), steps)
    return [row for batch in batches for row in batch["id"].tolist()]


@pytest.mark.parametrize(
    "make",
    [
        numbered,
        lambda n: pa.record_batch({"id": n, "words": [["a"] * (x % 3) for x in n]}),
        lambda n: pa.concat_tables([pa.table({"id": n[:1]}), pa.table({"id": n[1:]})]),
        lambda n: pd.DataFrame({"id": n, "name": [f"n{x}" for x in n]}),
        lambda n: ({"id": n, "user": {"age": n % 7}}, n % 2),
    ],
)
def test_every_form_of_columns_keeps_the_promises(make):
    ig.testing.check_generator(lambda: Columns(make))


def test_values_are_those_of_the_columns():
    def make(n):
        days = [datetime.date(1970, 1, 1) + datetime.timedelta(int(x)) for x in n]
        columns = {
            "id": n,
            "day": days,
            "kind": pa.array([f"k{x % 2}" for x in n]).dictionary_encode(),
            "user": [{"age": x + 20} for x in n],
            "score": [None if x == 1 else x / 2 for x in n],
            "ids": [list(range(x)) for x in n],
        }
        grids = pa.FixedShapeTensorArray.from_numpy_ndarray(n[:, None, None] + np.eye(2))
        return pa.record_batch(columns).append_column("grid", grids)

    generator = Columns(make, [3], label_keys="id")
    for features, labels in [*generator.batches("eval"), *generator.create_dataset("eval")]:
        found = {key: np.asarray(x).tolist() for key, x in features.items() if key != "user"}
        assert found == {
            "day": [0, 1, 2],
            "kind": [b"k0", b"k1", b"k0"],
            "score": [0, 0, 1],
            "ids": [[0, 0], [0, 0], [0, 1]],
            "grid": [[[1 + n, n], [n, 1 + n]] for n in range(3)],
        }
        assert list(features["user"]["age"]) == [20, 21, 22] and list(labels) == [0, 1, 2]


@given(st.data())
def test_arrow_columns_give_what_python_values_give(data):
    shape = data.draw(st.sampled_from([(), (2,), (None,), (None, 2), (2, None), (None, None)]))
    is_text, default = data.draw(st.booleans()), data.draw(st.booleans())
    rows = []
    for _ in range(data.draw(st.integers(1, 5))):
        values = np.random.default_rng(len(rows)).integers(
            0, 9, [size or data.draw(st.integers(1, 3)) for size in shape]
        )
        is_null = default and data.draw(st.booleans())
        rows.append(None if is_null else values.astype(str if is_text else int).tolist())
    filling = () if None in shape else "z" if is_text else 7
    spec = ig.FeatureSpec(
        shape, "string" if is_text else "int16", default=filling if default else None
    )
    array = pa.array(rows)
    own = Columns(lambda n: {"x": array.take(n)}, [len(rows)], feature_spec={"x": spec})
    plain = ig.GeneratorInputGenerator(lambda: ({"x": x} for x in rows), feature_spec={"x": spec})
    np.testing.assert_equal(list(own.batches("eval")), list(plain.batches("eval")))


def test_sorted_parts_are_mixed_and_a_host_reads_little_more_than_its_share():
    generator = Columns(numbered, [400_000] * 2, batch_size=1000, num_epochs=1)
    first = ids(generator, "train", 1)
    assert len(collections.Counter(np.array(first) // 40_000)) >= 18
    generator = Columns(numbered, [400_000] * 2, batch_size=1000, num_epochs=1)
    own = ids(generator, "train", shard=ig.Shard(1, 4))
    assert len(own) == 200_000
    assert sum(stop - start for _, start, stop, _ in generator.calls) < 260_000


def test_a_state_resumes_without_reading_what_came_before_and_notices_other_data():
    def generator(make=numbered):
        return Columns(make, [100_000], batch_size=5000, shuffle_buffer_size=10_000)

    batches = generator().batches("train")
    collections.deque(itertools.islice(batches, 15), 0)
    state = json.loads(json.dumps(batches.state()))
    assert ids(generator(), "train", 2, state=state) == [
        row for _ in range(2) for row in next(batches)["id"].tolist()
    ]
    with pytest.raises(ig.DataError, match="content of the data"):
        generator(lambda n: numbered(n + (n == 51_234))).batches("train", state=state)


def test_a_bad_row_is_placed_or_skipped():
    spec = {"id": ig.FeatureSpec((), "int8")}

    def make(n):
        return {"id": np.where(n == 35, 1000, n)}

    with pytest.raises(ig.DataError, match="Columns, part 2, row 5: feature 'id' holds 1000"):
        ids(Columns(make, feature_spec=spec))
    assert ids(Columns(make, feature_spec=spec, max_bad_records=1)) == [*range(35), *range(36, 100)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda n: numbered(n[:10]), "rows from 0 up to 30 gives 10"),
        (lambda n: {"id": n, "x": n[:1]}, "lengths differ"),
        (lambda n: 1 / 0, "part 0: read_columns .* fails with ZeroDivisionError"),
        (lambda n: {"id": n} | ({"new": n} if n[0] > 40 else {}), "gives 'new', which its first"),
        (
            lambda n: {"id": n} | ({"old": n} if n[0] < 40 else {}),
            "part 3: feature 'old' is missing",
        ),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(ig.DataError, match=message):
        ids(Columns(make))


def test_a_null_label_is_never_filled_in():
    labels = pa.array([0, 1, None, 1])
    generator = Columns(lambda n: {"id": n, "y": labels.take(n)}, [4], label_keys="y")
    with pytest.raises(ig.DataError, match="row 2: feature 'y' is missing"):
        list(generator.batches("eval"))


def test_it_needs_counts_and_one_of_the_two_methods():
    class Uncounted(ig.InputGenerator):
        def read_columns(self, part, start, stop):
            return {"id": np.arange(start, stop)}

    with pytest.raises(TypeError, match="count_examples"):
        Uncounted().batches("eval")
    with pytest.raises(TypeError, match="needs read_examples or read_columns"):
        type("Empty", (ig.InputGenerator,), {})()


def test_it_works_with_a_cache_transforms_and_a_mixture(tmp_path):
    kept = ig.Split("id", 0, 0.5)
    cached = Columns(numbered, cache=tmp_path, transforms=[kept])
    wanted = ids(ig.ArrayInputGenerator(numbered(np.arange(100)), transforms=[kept]))
    assert ids(cached) == wanted
    assert ids(ig.MixtureInputGenerator({"a": cached, "b": Columns(numbered)})) == [
        *wanted,
        *range(100),
    ]


def test_the_hdf5_example_keeps_the_promises(tmp_path):
    for number in range(3):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.update(numbered(np.arange(20) + 20 * number))
            file["name"] = [f"é{n}" for n in range(20)]
    ig.testing.check_generator(lambda: HDF5InputGenerator(f"{tmp_path}/*.h5", label_keys="name"))
    generator = ig.create("hdf5", f"{tmp_path}/*.h5")
    assert ids(generator) == list(range(60))
    assert next(generator.batches("eval"))["name"][1] == "é1".encode()
