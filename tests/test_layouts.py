"""Sparse and ragged batches, and whole records, on every way that data can take."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import input_gen as ig
from input_gen import FeatureSpec as Spec
from tests import strategies
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    SHARED_DATA,
    assert_same,
    batches,
    example,
    gradient,
    needs_shared_data,
    png,
    portable,
    read,
    reading,
    write,
)
from tests.test_limits import TPU

LISTS = [[1], [2, 3, 4], [], None, [0, 5], [6], [7, 8]]
ROWS = [{"id": n} if x is None else {"id": n, "x": np.int64(x)} for n, x in enumerate(LISTS)]
RECORDS = [example(**row) for row in ROWS]
KINDS = {"sparse": tf.io.VarLenFeature(tf.int64), "ragged": tf.io.RaggedFeature(tf.int64)}
EACH_LAYOUT = pytest.mark.parametrize("layout", KINDS)


def assert_same_batch(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(found, tf.RaggedTensor):
        assert found.dtype == wanted.dtype and found.to_list() == wanted.to_list()
    else:
        assert_same(*(tf.nest.flatten(x, expand_composites=True) for x in (found, wanted)))


def specs_of(layout):
    return {**ID_SPEC, "x": Spec((None,), "int64", layout=layout)}


def files(folder, **options):
    return reading(write(folder / "a", RECORDS), **options)


def arrays(_, **options):
    return ig.ArrayInputGenerator({"id": np.arange(len(LISTS)), "x": LISTS}, **options)


def joined(folder, feature_spec, **options):
    specs = {key: spec.replace(dataset_key=key) for key, spec in feature_spec.items()}
    members = {key: write(folder / key, RECORDS) for key in specs}
    return ig.DatasetMapInputGenerator(members, feature_spec=specs, **options)


def mixture(folder, preprocess_fn=None, **options):
    members = {"a": files(folder, preprocess_fn=preprocess_fn), "b": arrays(folder)}
    members["a"].feature_spec = None
    return ig.MixtureInputGenerator(members, **options)


WAYS = {
    "files": files,
    "without Python": lambda at, **x: portable(write(at / "a", RECORDS), **x),
    "bad records": lambda at, **x: reading(
        write(at / "a", [*RECORDS, example(id=1, x=0.5)]), max_bad_records=1, **x
    ),
    "arrays": arrays,
    "generator": lambda _, **x: ig.GeneratorInputGenerator(lambda: iter(ROWS), **x),
    "dataset map": joined,
    "mixture": mixture,
    "mixture with preprocessing": lambda at, **x: mixture(at, lambda *batch: batch, **x),
    "cache": lambda at, **x: files(at, cache=True, **x),
    "disk cache": lambda at, **x: files(at, cache=at / "cache", **x),
}


@pytest.mark.slow
@EACH_LAYOUT
@pytest.mark.parametrize("way", WAYS)
def test_batches_are_those_of_tensorflows_parser(tmp_path, way, layout):
    generator = WAYS[way](tmp_path, feature_spec=specs_of(layout), batch_size=3, remainder="pad")
    evaluated = list(generator.create_dataset("eval"))
    real = [n for x in evaluated for n in x["id"][x["example_mask"] > 0].numpy()]
    assert real == [*range(len(ROWS))] * (1 + way.startswith("mixture"))
    training = generator.create_dataset("train", start_step=2)
    assert training.element_spec["x"].shape.as_list() == [3, None]
    for batch in (*evaluated, *training.take(6)):
        wanted = tf.io.parse_example(tf.gather(RECORDS, batch["id"]), {"x": KINDS[layout]})["x"]
        assert_same_batch(batch["x"], wanted)


@EACH_LAYOUT
def test_a_host_without_examples_gets_batches_of_empty_lists(tmp_path, layout):
    generator = files(tmp_path, feature_spec=specs_of(layout), batch_size=2, remainder="pad")
    (batch,) = generator.create_dataset("eval", shard=ig.Shard(8, 9))
    assert not batch["example_mask"].numpy().any() and not len(batch["x"].values)
    assert tf.shape(batch["x"])[0] == 2


def nested(value):
    """Plain lists, from arrays, lists of them, and arrays of arrays."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return [nested(item) for item in value] if isinstance(value, list) else value


varying_specs = strategies.specs().filter(lambda spec: None in spec.shape or spec.is_sequence)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    varying_specs,
    st.sampled_from(list(KINDS)),
    st.sampled_from(["files", "arrays", "generator", "cache", "mixture"]),
    st.integers(0, 99),
)
def test_any_values_come_back_with_no_padding(tmp_path_factory, spec, layout, way, seed):
    specs, random = {"x": spec.replace(layout=layout)}, np.random.default_rng(seed)
    values = [strategies.value_for(spec, random) for _ in range(5)]
    paths = ig.write_records(
        [{"x": x} for x in values], tmp_path_factory.mktemp("x") / "a", specs=specs
    )
    options = {"feature_spec": specs, "batch_size": 2}
    stored = ig.FilePatternInputGenerator(paths, cache=way == "cache", **options)
    column = np.fromiter(values, object)
    generator = {
        "arrays": ig.ArrayInputGenerator({"x": column}, **options),
        "generator": ig.GeneratorInputGenerator(lambda: ({"x": x} for x in values), **options),
        "mixture": ig.MixtureInputGenerator(
            {"a": stored, "b": ig.ArrayInputGenerator({"x": column})}, **options
        ),
    }.get(way, stored)
    found = ig.as_dataframe(generator, n=5)["x"]
    assert [nested(x) for x in found] == [nested(x) for x in values]


def test_steps_of_varying_length_are_those_of_tensorflows_parser(tmp_path):
    records = [example({"x": [[1, 2], np.int64([]), [3]]}), example(id=1), example({"x": [[4]]})]
    for layout, kind in KINDS.items():
        specs = {"x": Spec((None,), "int64", is_sequence=True, layout=layout)}
        (batch,) = reading(write(tmp_path / "a", records), feature_spec=specs).create_dataset(
            "eval"
        )
        assert_same_batch(
            batch["x"], tf.io.parse_sequence_example(records, None, {"x": kind})[1]["x"]
        )


def test_defaults_limits_shapes_and_fixed_axes(tmp_path):
    specs = {
        "default": Spec((None,), "int64", name="x", layout="ragged", default=[9]),
        "cut": Spec((None,), "int32", name="x", layout="ragged", max_shape=(2,), truncate=True),
        "wide": Spec((None,), "int64", name="x", layout="sparse", max_shape=(5,), keep_shape=True),
        "pairs": Spec((None, 2), "int64", name="x", layout="sparse"),
        "raw": Spec((None,), "uint8", data_format="raw", layout="ragged"),
    }
    path = write(tmp_path / "a", [{"x": [1, 2, 3, 4], "raw": b"ab"}, {}, {"x": np.int64([])}])
    (batch,) = reading(path, feature_spec=specs).create_dataset("eval")
    assert batch["default"].to_list() == [[1, 2, 3, 4], [9], []]
    assert batch["cut"].to_list() == [[1, 2], [], []] and batch["raw"].to_list() == [
        [97, 98],
        [],
        [],
    ]
    assert batch["wide"].dense_shape.numpy().tolist() == [3, 5]
    assert batch["wide_shape"].numpy().tolist() == [[4], [0], [0]]
    assert tf.sparse.to_dense(batch["pairs"])[0].numpy().tolist() == [[1, 2], [3, 4]]
    specs = {"x": Spec((None,), "int64", layout="sparse", max_shape=(3,))}
    with pytest.raises(DATA_ERRORS, match="record 20: feature 'x' .* beyond its max_shape"):
        read(tmp_path, [{"x": 1}] * 20 + [{"x": [1] * 4}], specs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (), "layout": "sparse"}, r"Write \(None,\)"),
        ({"layout": "spars"}, "Did you mean 'sparse'"),
        ({"layout": "ragged", "pad_value": 1}, "has no padding"),
        ({"data_format": "record"}, "as one string"),
    ],
)
def test_impossible_specs_are_refused(options, message):
    with pytest.raises(ig.SpecError, match=message):
        Spec(**{"shape": (None,), "dtype": "int64", **options})


def test_a_name_that_is_nearly_a_stored_one_draws_a_warning(tmp_path, caplog):
    specs = {key: Spec((None,), "int64", layout="sparse") for key in ("genre", "rare")}
    read(tmp_path, [example({"steps": [1]}, genres=1)], specs)
    assert "lack 'genre', so it is empty there. Did you mean 'genres'?" in caplog.text
    assert "rare" not in caplog.text
    with pytest.raises(ig.SpecError, match="'steps' is a feature list. Set is_sequence=True"):
        read(tmp_path, [example({"steps": [1]})], {"steps": specs["rare"]})


@EACH_LAYOUT
def test_a_tpu_refuses_them_unless_preprocessing_makes_them_dense(tmp_path, layout):
    generator = files(tmp_path, feature_spec=specs_of(layout))
    with pytest.raises(ig.SpecError, match="'x' has layout=.* Use layout='dense' with a max_shape"):
        generator.create_dataset("train", TPU)

    def total(features, labels):
        add = tf.sparse.reduce_sum if layout == "sparse" else tf.reduce_sum
        return {"x": tf.ensure_shape(add(features["x"], 1), features["id"].shape)}, labels

    generator.preprocess_fn = total
    assert batches(generator, params=TPU)[0]["x"][:3].tolist() == [1, 9, 0]


@EACH_LAYOUT
def test_the_compress_stages_and_the_checks_of_specs_let_them_pass(tmp_path, layout):
    specs = {**specs_of(layout), "image": Spec((8, 8, 3), "uint8", data_format="png")}
    path = write(tmp_path / "a", [{**row, "image": png(gradient(8, 8))} for row in ROWS])
    dataset = reading(path, feature_spec=specs, out_feature_spec=specs).create_dataset("eval")
    (restored,) = dataset.map(ig.create_compress_fn(specs)).map(ig.create_decompress_fn(specs))
    tf.nest.map_structure(assert_same_batch, restored, next(iter(dataset)))
    with pytest.raises(ig.SpecError, match="gives 'x' as a dense tensor"):
        dense = {"x": Spec((None,), "int64", default=[])}
        batches(reading(path, feature_spec=dense, out_feature_spec={"x": specs["x"]}))


@pytest.mark.slow
def test_a_generator_of_both_layouts_keeps_the_promises():
    specs = {
        "a": Spec((None,), "string", layout="sparse"),
        "b": Spec((None,), "float32", layout="ragged"),
    }
    rows = [{"a": [f"{n}"] * (n % 3), "b": [n] * (1 + n % 2)} for n in range(12)]
    ig.testing.check_generator(lambda: ig.GeneratorInputGenerator(lambda: rows, feature_spec=specs))


def test_commands_lead_to_the_layout_and_show_each_examples_own_values(tmp_path, cli):
    path = write(tmp_path / "a", RECORDS)
    assert "set layout='sparse' (--layout=sparse)" in cli("inspect", path).out
    out = cli("inspect", path, "--layout=sparse", "--save_specs=specs.json").out
    assert "take that for id 0" not in out
    assert (
        ig.load_specs("specs.json") == ig.infer_specs(path, layout="sparse") == specs_of("sparse")
    )
    lines = cli("show", path, "--specs=specs.json", "--mode=eval").out.splitlines()
    assert [line.split(None, 1)[1] for line in lines[1:5]] == ["[1]", "[2 3 4]", "[]", "[]"]
    assert "7 examples, all good" in cli("validate", path, "--specs=specs.json").out


def test_a_sparse_list_with_gaps_is_shown_with_its_indexes():
    def scores(features, labels):
        return {"x": tf.sparse.from_dense(features["x"])}, labels

    generator = ig.ArrayInputGenerator(
        {"x": np.array([[0, 0, 7], [8, 9, 0]])}, preprocess_fn=scores
    )
    assert [nested(x) for x in ig.as_dataframe(generator)["x"]] == [{2: 7}, [8, 9]]


WHOLE = {"record": Spec((), "string", data_format="record")}


@pytest.mark.slow
@needs_shared_data
def test_records_of_another_protocol_buffer_keep_the_promises():
    path = str(SHARED_DATA / "ranking-elwc" / "train_numerical_elwc.tfrecord")
    (batch,) = batches(reading(path, feature_spec=WHOLE, batch_size=999))
    assert batch["record"].tolist() == list(tf.data.TFRecordDataset(path).as_numpy_iterator())
    ig.testing.check_generator(lambda: reading(path, feature_spec=WHOLE))


def test_whole_records_are_written_read_beside_features_and_never_damage(tmp_path):
    records = [b"", b"\xff\x00", b"any bytes", b"more", b"last"]
    (path,) = ig.write_records([{"record": x} for x in records], tmp_path / "a", specs=WHOLE)
    assert list(tf.data.TFRecordDataset(path).as_numpy_iterator()) == records
    assert batches(ig.FilePatternInputGenerator(path))[0]["record"].tolist() == records
    assert read(tmp_path, RECORDS, WHOLE | ID_SPEC)["record"].tolist() == RECORDS
    with open(path, "rb") as file:
        (tmp_path / "cut").write_bytes(file.read()[:-3])
    (batch,) = batches(reading(tmp_path / "cut", feature_spec=WHOLE, max_bad_records=1))
    assert batch["record"].tolist() == records[:-1]
