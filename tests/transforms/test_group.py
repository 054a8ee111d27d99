"""`Group`, against `itertools.groupby`."""

import itertools

import hypothesis
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import strategies as st

import input_gen as ig
from tests.helpers import batches

QUERY = ig.FeatureSpec((), "int64")
SPECS = {"query": QUERY, "id": QUERY.replace(keep_shape=True)}


def table_of(sizes):
    queries = np.random.default_rng(0).permutation(len(sizes))
    return pd.DataFrame({"query": np.repeat(queries, sizes), "id": np.arange(sum(sizes))})


def wanted(table):
    rows = itertools.groupby(table.itertuples(), lambda row: row.query)
    return [(query, [row.id for row in own]) for query, own in rows]


def groups(generator, mode="eval", **options):
    with generator.batches(mode, **options) as found:
        return [
            (query, ids[:size].tolist())
            for batch in found
            for query, ids, (size,) in zip(
                batch["query"].tolist(), batch["id"], batch["id_shape"], strict=True
            )
        ]


def stored(kind, table, folder, **options):
    options = {"feature_spec": SPECS, "transforms": [ig.Group("query")], "num_epochs": 1} | options
    pieces = [table[at] for at in (slice(0, 7001), slice(7001, 7003), slice(7003, None))]
    for number, piece in enumerate(pieces):
        if kind == "csv":
            piece.to_csv(folder / f"{number}.csv", index=False)
        elif kind == "parquet":
            pq.write_table(pa.table(piece), folder / f"{number}.parquet", row_group_size=4999)
    if kind == "records":
        ig.write_records(dict(table.items()), folder / "a", examples_per_file=9001)
        return ig.FilePatternInputGenerator(folder, **options)
    if kind == "arrays":
        return ig.ArrayInputGenerator(table, **options)
    if kind == "generator":
        return ig.GeneratorInputGenerator(lambda: table.to_dict("records"), **options)
    return ig.TableInputGenerator(folder, **options)


@pytest.mark.parametrize("kind", ["csv", "parquet", "records", "arrays", "generator"])
def test_groups_stay_whole_across_files_ranges_and_hosts(kind, tmp_path):
    sizes = np.random.default_rng(1).integers(1, 12, 4000)
    sizes[1000] = 20_000  # It spans several units.
    table = table_of(sizes)
    data = stored(kind, table, tmp_path, batch_size=2)
    assert groups(data) == wanted(table)
    for mode in ("eval", "train"):
        shares = [groups(data, mode, shard=ig.Shard(host, 4)) for host in range(4)]
        assert sorted(itertools.chain(*shares)) == sorted(wanted(table)) and all(shares)
    whole = groups(data, "train")
    assert whole != wanted(table) and groups(data, "train", start_step=700) == whole[1400:]


class Parts(ig.InputGenerator):
    def __init__(self, table, edges):
        super().__init__(feature_spec=SPECS, transforms=[ig.Group("query")])
        self.table, self.edges = table, edges

    def list_parts(self):
        return list(itertools.pairwise(self.edges))

    def read_examples(self, part):
        return self.table[slice(*part)].to_dict("records")


@hypothesis.settings(max_examples=25, derandomize=True, deadline=None)
@hypothesis.given(st.lists(st.integers(1, 4), min_size=1, max_size=8), st.data())
def test_any_cuts_give_the_same_groups(sizes, draws):
    table = table_of(sizes)
    cuts = draws.draw(st.lists(st.integers(0, len(table)), max_size=8))
    assert groups(Parts(table, sorted([0, *cuts, len(table)]))) == wanted(table)


@pytest.mark.parametrize("kind", ["csv", "parquet", "records", "arrays", "generator"])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_key_that_comes_back_is_an_error(kind, mode, tmp_path):
    table = table_of([5] * 5000)
    table.loc[len(table) - 1, "query"] = table["query"][3]
    with pytest.raises(ig.DataError, match=f"the query {table['query'][3]} has had rows before"):
        groups(stored(kind, table, tmp_path), mode)


ROWS = {
    "query": ["a", "a", "b"],
    "history": [[1, 2], [1, 2], [3]],
    "tags": [["x"], ["y", "z"], ["w"]],
    "vector": np.arange(6).reshape(3, 2),
    "item": [7, 8, 7],
    "click": [0, 1, 1],
}


def test_lists_context_labels_and_a_later_join():
    prices = ig.ArrayInputGenerator({"item": [7, 8], "price": [70, 80]})
    steps = [ig.Group("query", context="history", max_size=3), ig.Join(prices, "item")]
    ((features, labels),) = batches(
        ig.ArrayInputGenerator(ROWS, label_keys="click", transforms=steps)
    )
    assert features["query"].tolist() == [b"a", b"b"]
    assert features["history"].tolist() == [[1, 2], [3, 0]]
    assert features["price"].tolist() == [[70, 80, 0], [70, 0, 0]]
    assert features["vector"].tolist() == [[[0, 1], [2, 3], [0, 0]], [[4, 5], [0, 0], [0, 0]]]
    assert features["tags"][0, :2].tolist() == [[b"x", b""], [b"y", b"z"]]
    assert labels.tolist() == [[0, 1, 0], [1, 0, 0]]


def test_steps_before_it_a_key_that_is_no_feature_and_a_split_after_it():
    table = table_of([3] * 400)
    odd = ig.Filter(lambda x, _: x["id"] % 3 > 0)
    double = ig.Map(lambda x, y: ({"id": 2 * x["id"]}, y))
    found = []
    for ends in ((0, 0.5), (0.5, 1)):
        steps = [double, odd, ig.Group("query"), ig.Split("query", *ends)]
        data = ig.ArrayInputGenerator(table, feature_spec={"id": QUERY}, transforms=steps[1:])
        found += [ids for batch in data.batches("eval") for ids in batch["id"].tolist()]
    assert sorted(found) == [[n + 1, n + 2] for n in range(0, 1200, 3)]


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (ig.Group("query", context=["item"]), "the query 'a' has rows that differ in 'item'"),
        (ig.Group("query", context=["tags"]), "differ in 'tags'"),
        (ig.Group("query", max_size=1), "the query 'a' has 2 rows, more than"),
        (ig.Group("vector"), "needs one integer or string"),
        (ig.Group("qeury"), "Did you mean 'query'"),
        (ig.Group("query", context="nothing"), "Unknown key 'nothing'"),
    ],
)
def test_what_cannot_be_grouped_is_refused(group, message):
    with pytest.raises((ig.DataError, ig.SpecError), match=message):
        list(ig.ArrayInputGenerator(ROWS, transforms=[group]).batches("eval"))


def test_a_null_key_is_refused_and_null_items_match_no_row(tmp_path):
    (tmp_path / "a.csv").write_text("query,item\n0,0\n0,\n1,0\n")
    (tmp_path / "b.csv").write_text("query,item\n0,0\n,1\n")
    prices = ig.ArrayInputGenerator(
        {"item": [0], "price": [5]},
        feature_spec={"item": QUERY, "price": QUERY.replace(default=-1)},
    )
    steps = [ig.Group("query"), ig.Join(prices, "item", missing="default")]
    (batch,) = ig.TableInputGenerator(tmp_path / "a.csv", transforms=steps).batches("eval")
    assert batch["price"].tolist() == [[5, -1], [5, 0]]
    with pytest.raises(ig.DataError, match=r"b\.csv.*key of Group.*is null"):
        list(ig.TableInputGenerator(tmp_path / "b.csv", transforms=steps).batches("eval"))
