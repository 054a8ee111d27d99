import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen.formats.files import compression
from tests.helpers import (
    SHARED_DATA,
    assert_same,
    batches,
    gradient,
    in_ram,
    needs_shared_data,
    png,
)
from tests.tables.tables import FLOAT, INT, TEXT, columns, decoded, ragged, save

UTC = datetime.timezone.utc


@pytest.mark.by_version
@pytest.mark.parametrize("kind", ["parquet", "arrow", "orc"])
def test_every_type_of_value_arrives_whole(kind, tmp_path):
    moment = datetime.datetime(2026, 3, 1, 12, 0, 0, 5000, UTC)
    table = {
        "large": [2**63 - 1, None],
        "small": pa.array([-3, 4], pa.int8()),
        "real": pa.array([None, 0.1], pa.float64()),
        "flag": [True, None],
        "word": pa.array(["é", None], pa.large_string()),
        "bytes": [b"\xff\0", b""],
        "price": [decimal.Decimal("0.10"), decimal.Decimal("-19.99")],
        "long_id": [decimal.Decimal(10**25 + 1), None],
        "day": [moment.date(), datetime.date(1969, 12, 31)],
        "time": pa.array([moment, None], pa.timestamp("ms", "Europe/Paris")),
    }
    assert columns(save(tmp_path / f"a.{kind}", table)) == {
        "large": [2**63 - 1, 0],
        "small": [-3, 4],
        "real": [0, 0.1],
        "flag": [True, False],
        "word": ["é", ""],
        "bytes": [decoded(b"\xff\0"), ""],
        "price": [0.1, -19.99],
        "long_id": [str(10**25 + 1), ""],
        "day": [(moment.date() - datetime.date(1970, 1, 1)).days, -1],
        "time": [round(moment.timestamp() * 10**6), 0],
    }
    as_text = {"day": TEXT, "small": TEXT}
    assert columns(tmp_path, as_text) == {"day": ["2026-03-01", "1969-12-31"], "small": ["-3", "4"]}


@pytest.mark.by_version
@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("under_the_null", [b"", b"stale"])
@pytest.mark.parametrize("name", ["a.arrow", "a.parquet"])
def test_a_null_string_is_empty_whatever_bytes_lie_under_it(name, under_the_null, mode, tmp_path):
    _, offsets, data = pa.array([b"a", under_the_null, b"c"]).buffers()
    word = pa.Array.from_buffers(pa.string(), 3, [pa.py_buffer(b"\5"), offsets, data])
    table = {"id": [0, 1, 2], "word": word, "other": [None, "y", "z"]}
    found = columns(save(tmp_path / name, table), mode=mode, batch_size=3)
    rows = sorted(zip(found["id"], found["word"], found["other"], strict=True))
    assert rows == [(0, "a", ""), (1, "", "y"), (2, "c", "z")]


@pytest.mark.by_version
def test_int96_times_far_from_now_keep_their_year(tmp_path):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    table = pa.table({"t": pa.array(times, pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    micros = [
        (x - datetime.datetime(1970, 1, 1)) // datetime.timedelta(microseconds=1) for x in times
    ]
    assert columns(tmp_path) == {"t": micros}


@pytest.mark.by_version
def test_structs_maps_and_dictionaries(tmp_path):
    table = {
        "user": [{"age": 3, "home": {"city": "Oslo"}}, None],
        "items": [[{"id": 1}, {"id": 2}], []],
        "scores": pa.array([[("a", 1.5), ("b", 2.5)], []], pa.map_(pa.string(), pa.float64())),
        "colour": pa.array(["red", "blue"]).dictionary_encode(),
        "a.b": [1, 2],
    }
    path = save(tmp_path / "a.parquet", table)
    specs = {
        "user": {"age": INT.replace(default=-1)},
        "city": TEXT.replace(name="USER.home.city", default=b"?"),
        "items/id": ragged("int64"),
        "scores/key": ragged("string"),
        "scores/b": FLOAT.replace(default=0),
        "colour": TEXT,
        "a.b": INT,
    }
    assert columns(path, specs) == {
        "user": [{"age": 3}, {"age": -1}],
        "city": ["Oslo", "?"],
        "items/id": [[1, 2], []],
        "scores/key": [["a", "b"], []],
        "scores/b": [2.5, 0],
        "colour": ["red", "blue"],
        "a.b": [1, 2],
    }
    names = [
        "user/age",
        "user/home/city",
        "items/id",
        "scores/key",
        "scores/value",
        "colour",
        "a.b",
    ]
    assert list(ig.infer_specs(path)) == names
    with pytest.raises(ig.SpecError, match="'user' holds struct.*such as 'user/age'"):
        columns(path, {"user": INT})


@pytest.mark.by_version
def test_lists_in_every_layout_and_shape(tmp_path):
    table = {
        "ids": [[1, 2], None, [3]],
        "pair": pa.array([[1, 2], None, [5, 6]], pa.list_(pa.int64(), 2)),
        "one": [["a"], [], ["c"]],
        "single": [7, None, 9],
    }
    ids = ig.FeatureSpec((None,), "int64", name="ids")
    specs = {
        "padded": ids.replace(default=(8, 8, 8), pad_value=-1),
        "cut": ids.replace(default=(), max_shape=(1,), truncate=True),
        "steps": ig.FeatureSpec((), "int64", name="ids", is_sequence=True, layout="ragged"),
        "pair": ig.FeatureSpec((2,), "float32", default=0.5),
        "grid": ig.FeatureSpec((None, 2), "int64", name="pair", layout="ragged"),
        "one": TEXT.replace(default=b"none"),
        "single": ig.FeatureSpec((None,), "int64", layout="sparse"),
    }
    assert columns(save(tmp_path / "a.arrow", table), specs) == {
        "padded": [[1, 2, -1], [8, 8, 8], [3, -1, -1]],
        "cut": [[1], [0], [3]],
        "steps": [[1, 2], [], [3]],
        "pair": [[1, 2], [0.5, 0.5], [5, 6]],
        "grid": [[[1, 2]], [], [[5, 6]]],
        "one": ["a", "none", "c"],
        "single": [[7], [], [9]],
    }


@pytest.mark.by_version
def test_slices_of_a_large_batch_hold_their_own_lists(tmp_path):
    count = 40_000
    pairs = [None if n % 7 == 0 else [n, n] for n in range(count)]
    table = {
        "pair": pa.array(pairs, pa.list_(pa.int64(), 2)),
        "words": [[str(n)] * (n % 3) for n in range(count)],
    }
    specs = {"pair": ig.FeatureSpec((2,), "int64", default=-1), "words": ragged("string")}
    found = columns(save(tmp_path / "a.arrow", table), specs)
    assert found == {"pair": [x or [-1, -1] for x in pairs], "words": table["words"]}


WORDS = st.lists(st.lists(st.text(max_size=3), max_size=3), max_size=3)


@pytest.mark.slow
@pytest.mark.by_version
@given(st.lists(WORDS, min_size=1, max_size=8), st.sampled_from(["parquet", "arrow", "jsonl"]))
def test_nested_lists_come_back(tmp_path_factory, rows, kind):
    table = {"x": pa.array(rows, pa.list_(pa.list_(pa.string())))}
    path = save(tmp_path_factory.mktemp("lists") / f"a.{kind}", table, 3)
    assert columns(path, {"x": ragged("string", 2)}, batch_size=3) == {"x": rows}


@pytest.mark.by_version
@pytest.mark.parametrize(
    ("values", "spec", "message"),
    [
        ([1, 2, 3, None], INT, "is null.*default"),
        ([1, 2, 3, 300], INT.replace(dtype="uint8"), "holds 300, which uint8 cannot"),
        ([1, 2, 3, 0.5], INT, "holds 0.5, which int64 cannot"),
        (["1", "2", "3", "x"], INT, "holds 'x', which is no whole number"),
        ([[1], [2], [3], [None]], ragged("int64"), r"has a null within its list.*default=\(\)"),
        ([[1], [2], [3], None], INT.replace(shape=(None,)), "is null"),
        ([[1], [2], [3], [4, 5]], INT, r"has a list of 2 values, but its spec has shape \(\)"),
        (
            [[1], [2], [3], [4, 5]],
            ragged("int64", max_shape=(1,)),
            "has a list.*beyond its max_shape",
        ),
        (pa.array([0, 0, 0, 1], pa.timestamp("ns")), INT, "holds 1970.*finer than"),
    ],
)
def test_a_fault_names_file_row_and_column(values, spec, message, tmp_path):
    path = save(tmp_path / "a.parquet", {"x": values}, 2)
    with pytest.raises(ig.DataError, match=f"a.parquet, row 3: feature 'x' {message}"):
        columns(path, {"x": spec})
    assert len(columns(path, {"x": spec}, max_bad_records=1)["x"]) == 3


@pytest.mark.by_version
def test_inferred_features_fill_their_nulls_and_say_so_but_labels_do_not(tmp_path, caplog):
    path = save(tmp_path / "a.parquet", {"x": [1, None], "l": [[None, 2], None], "y": [1, None]})
    generator = ig.TableInputGenerator(path, label_keys="y")
    with pytest.raises(ig.DataError, match="row 1: feature 'y' is null"):
        batches(generator)
    (batch,) = batches(generator, "predict")
    assert_same(batch, {"x": np.array([1, 0]), "l": np.array([[0, 2], [0, 0]])})
    (line,) = caplog.messages
    assert "nulls become zero or empty, as in 'l', 'x'" in line
    asked = {"y": INT.replace(default=0)}
    assert columns(path, label_spec=asked)["y"] == [1, 0]
    with pytest.raises(ig.DataError, match="row 1: feature 'y' is null"):
        columns(path, {"x": INT.replace(default=0)}, label_keys=["y"])


@pytest.mark.by_version
def test_files_whose_columns_differ_read_as_one_table(tmp_path, caplog):
    save(tmp_path / "a.parquet", {"n": pa.array([1], pa.int8()), "x": [1]})
    save(tmp_path / "b.parquet", {"late": ["new"], "x": [0.5], "N": [2**40]})
    assert columns(tmp_path, exclude=["late"]) == {"n": [1, 2**40], "x": [1, 0.5]}
    assert columns(tmp_path, {"late": TEXT.replace(default="")}) == {"late": ["", "new"]}
    with pytest.raises(ig.DataError, match="a.parquet: feature 'late' is missing"):
        columns(tmp_path, {"late": TEXT})
    assert columns(tmp_path, {"lates": ragged("string")}) == {"lates": [[], []]}
    assert "has no column 'lates'" in caplog.text


@pytest.mark.by_version
def test_sparks_vectors_keep_their_positions(tmp_path):
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    kind = pa.struct({**fields, "values": pa.list_(pa.float64())})
    vectors = [(0, 4, [1, 3], [5.0, 7.0]), (1, None, None, [1.0, 2.0, 3.0, 4.0]), None]
    path = save(tmp_path / "a.parquet", {"v": pa.array(vectors, kind)})
    assert columns(path) == {"v": [[0, 5, 0, 7], [1, 2, 3, 4], [0, 0, 0, 0]]}
    path = save(tmp_path / "b.parquet", {"v": pa.array([(0, 2, [2], [1.0])], kind)})
    with pytest.raises(ig.DataError, match="column 'v': a vector's indices do not fit"):
        columns(path)


@pytest.mark.by_version
@pytest.mark.parametrize(
    "index", [pd.RangeIndex(10, 16, 2), pd.Index([10, 12, 14]).astype("int32")], ids=type
)
@pytest.mark.parametrize("name", [None, "user"])
def test_a_pandas_index_is_a_column(index, name, tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index.rename(name))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    assert columns(tmp_path, {name or "index": INT}) == {name or "index": [10, 12, 14]}
    assert columns(tmp_path).keys() == {"x", name or "x"}


@pytest.mark.slow
@pytest.mark.by_version
def test_images_in_binary_columns(tmp_path):
    pixels = np.stack([gradient(8, 6), gradient(8, 6)[::-1]])
    images = [{"bytes": png(each), "path": "a.png"} for each in pixels]
    path = save(tmp_path / "a.parquet", {"image": images, "raw": [x.tobytes() for x in pixels]})
    assert columns(path)["image/bytes"] == pixels.tolist()
    plain = ig.FeatureSpec((8, 6, 3), "uint8")
    specs = {
        "a": plain.replace(name="image/bytes"),
        "raw": plain.replace(data_format="raw"),
        "b": plain.replace(name="image/bytes", shape=(4, 4, 3), fit=ig.RandomResizedCrop()),
    }
    found = columns(path, specs, "train", shuffle=False)
    assert found["a"] == found["raw"] == pixels.tolist() and np.shape(found["b"]) == (2, 4, 4, 3)

    path = save(tmp_path / "b.parquet", {"a": [png(pixels[0]), None, png(pixels[0])[:60]]})
    spec = plain.replace(default=9)
    with pytest.raises(ig.DataError, match="b.parquet, row 2: feature 'a'"):
        columns(path, {"a": spec})
    assert columns(path, {"a": spec}, max_bad_records=1)["a"][1] == np.full((8, 6, 3), 9).tolist()


@pytest.mark.by_version
def test_a_flipped_bit_and_a_cut_file_are_refused(tmp_path):
    table, path = pa.table({"x": np.arange(1000)}), tmp_path / "a.parquet"
    pq.write_table(table, path, write_page_checksum=True, compression="none")
    data = bytearray(path.read_bytes())
    with pytest.raises(ig.DataError, match="cut.parquet cannot be read"):
        columns(save(tmp_path / "cut.parquet", bytes(data[:-9])))
    data[500] ^= 1
    with pytest.raises(ig.DataError, match="flipped.parquet cannot be read.*checksum"):
        columns(save(tmp_path / "flipped.parquet", bytes(data)))


@pytest.fixture
def bytes_read(monkeypatch):
    sizes = []

    class Counting(compression._Remote):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

    monkeypatch.setattr(compression, "_Remote", Counting)
    return sizes


@pytest.mark.by_version
def test_only_the_named_columns_are_read_and_a_row_group_not_at_once(tmp_path, bytes_read):
    count, random = 1_000_000, np.random.default_rng(0)
    both = pa.StructArray.from_arrays([random.random(count), random.random(count)], ["a", "b"])
    path = save(tmp_path / "a.parquet", {"s": both, "other": random.random(count)})
    generator = ig.TableInputGenerator(in_ram(path), feature_spec={"s/a": FLOAT}, batch_size=count)
    assert_same(batches(generator), [{"s/a": both.field("a").to_numpy()}])
    assert 8 * count < sum(bytes_read) < 1.7 * 8 * count and max(bytes_read) < 2**21


@pytest.mark.slow
def test_rows_that_a_dictionary_makes_look_small_come_in_small_batches(tmp_path):
    count, size = 700, 2**22  # Together they are over the 2 GiB that one array can hold.
    values = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [b"x" * size])
    table = pa.table({"x": pa.ListArray.from_arrays(np.arange(count + 1), values)})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, compression="zstd")
    assert (tmp_path / "a.parquet").stat().st_size < 2**16
    generator = ig.TableInputGenerator(tmp_path, feature_spec={"x": ragged("string")}, batch_size=2)
    assert sum(len(batch["x"].values) for batch in generator.create_dataset("eval")) == count


def with_zeros(value, kind, steps):
    """What pyarrow has read at a path, with nulls and units as the manual describes them."""
    if pa.types.is_map(kind):
        entries = pa.struct({"key": kind.key_type, "value": kind.item_type})
        pairs = [dict(zip(("key", "value"), x, strict=True)) for x in value or ()]
        return with_zeros(pairs, pa.list_(entries), steps)
    if pa.types.is_list(kind):
        return [with_zeros(item, kind.value_type, steps) for item in value or ()]
    if steps:
        return with_zeros((value or {}).get(steps[0]), kind.field(steps[0]).type, steps[1:])
    if isinstance(value, datetime.datetime):
        return round(value.replace(tzinfo=UTC).timestamp() * 10**6)
    if value is None:
        return "" if pa.types.is_string(kind) else 0
    return float(value) if isinstance(value, decimal.Decimal) else decoded(value)


@pytest.mark.by_version
@needs_shared_data
@pytest.mark.parametrize(
    "path", sorted(SHARED_DATA.glob("parquet-testing/*")), ids=lambda path: path.name
)
def test_real_files_equal_what_pyarrow_reads(path):
    if "corrupt" in path.name:
        with pytest.raises(ig.DataError, match=f"{path.name} cannot be read.*checksum"):
            columns(path)
        return
    table, found = pq.read_table(path), columns(path, ig.infer_specs(path, layout="ragged"))
    assert len(found) == pq.read_metadata(path).num_columns
    for name, values in found.items():
        kind = pa.struct(table.schema)
        assert values == [with_zeros(row, kind, name.split("/")) for row in table.to_pylist()], name
