"""Transforms with models, exports, mixtures, gin, the data service and the tools."""

import json

import gin
import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
import input_gen_models
from input_gen.engine.job import Job
from input_gen.engine.placement import Placement
from input_gen.opening import open_input
from input_gen.order.shares import Shard
from input_gen.tf.dataset import build
from tests import rows as numpy_rows
from tests.helpers import (
    ID_SPEC,
    batches,
    example,
    id_files,
    ids,
    reading,
    trained_on,
    write,
)

LIST_SPEC = ig.FeatureSpec((None,), "int64")
SPECS = ID_SPEC | {"tokens": LIST_SPEC}
EVEN = ig.Filter(lambda features, _: features["id"] % 2 == 0)


def total(features, labels):
    return {"id": features["id"], "total": tf.reduce_sum(features["tokens"] + 1)}, labels


def twice(features, labels):
    return {key: tf.stack([value, value]) for key, value in features.items()}, labels


def with_seed(features, labels, seed):
    return {**features, "seed": seed[0]}, labels


def only_tokens(features, labels):
    return {"tokens": features["tokens"]}, labels


def token_file(path, count=30, first=0):
    return write(
        path, ({"id": n, "tokens": [n] * (1 + n % 5)} for n in range(first, first + count))
    )


def echo(features, mode):
    step = tf.compat.v1.train.get_global_step().assign_add(1)
    return tf.estimator.EstimatorSpec(mode, features, tf.constant(0.0), step)


def exported(folder, generator):
    ig.train_eval(echo, generator, model_dir=folder / "run", max_steps=1)
    path = ig.export(echo, generator, model_dir=folder / "run", export_dir=folder / "export")
    return tf.saved_model.load(path)


@pytest.mark.slow
def test_an_export_drops_and_cuts_nothing_and_applies_the_maps_that_follow(tmp_path):
    shift = ig.Map(lambda x, y: ({**x, "tokens": x["tokens"] + 100}, y))
    sample = ig.Sample("id", {2: 0.5}, weight_key="weight")
    transforms = [shift, ig.FlatMap(twice), EVEN, ig.Map(total), sample]
    generator = reading(token_file(tmp_path / "r"), feature_spec=SPECS, transforms=transforms)
    export = exported(tmp_path, generator)
    requests = [example(id=1, tokens=[5]), example(id=2, tokens=[1, 2, 3])]
    found = export.signatures["serving_default"](examples=tf.constant(requests))
    assert found["total"].numpy().tolist() == [6, 9]
    found = export.signatures["tensors"](
        id=tf.constant([3], tf.int64), tokens=tf.constant([[4, 4]], tf.int64)
    )
    assert found["total"].numpy().tolist() == [10]
    with pytest.raises(ValueError, match="a Map, .* which the export must apply too"):
        ig.export(echo, model_dir=tmp_path / "run", export_dir=tmp_path / "other")


@pytest.mark.slow
def test_each_request_is_a_packed_row_of_its_own(tmp_path):
    specs = {"tokens": LIST_SPEC.replace(keep_shape=True)}
    export = exported(
        tmp_path, reading(token_file(tmp_path / "r"), feature_spec=specs, batching=ig.Pack(5))
    )
    served = export.signatures["serving_default"]
    fed = {"tokens": [[7, 0], [8, 0]], "tokens_shape": [[2], [1]]}
    for found in (
        served(examples=tf.constant([example(tokens=[7, 0]), example(tokens=[8])])),
        export.signatures["tensors"](**{key: tf.constant(x, tf.int64) for key, x in fed.items()}),
    ):
        assert found["tokens"].numpy().tolist() == [[7, 0, 0, 0, 0], [8, 0, 0, 0, 0]]
        assert found["tokens_segment_ids"].numpy().tolist() == [[1, 1, 0, 0, 0], [1, 0, 0, 0, 0]]
        assert found["tokens_positions"].numpy().tolist() == [[0, 1, 0, 0, 0], [0] * 5]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"6 items, more than Pack\(5\)"):
        served(examples=tf.constant([example(tokens=[1] * 6)]))


@pytest.mark.slow
def test_predict_reports_what_it_drops_and_passes_ids_through(tmp_path, caplog):
    transforms = [EVEN, ig.FlatMap(lambda x, y: ({"token": x["tokens"]}, y))]
    members = {
        name: reading(token_file(tmp_path / name, 5, first), feature_spec=SPECS)
        for name, first in [("a", 0), ("b", 10)]
    }
    generator = ig.MixtureInputGenerator(members, transforms=transforms)
    ig.train_eval(echo, generator, model_dir=tmp_path / "run", max_steps=1)
    rows = list(ig.predict(echo, generator, model_dir=tmp_path / "run", passthrough=["id"]))
    wanted = [n for n in (0, 2, 4, 10, 12, 14) for _ in range(1 + n % 5)]
    assert [row["id"] for row in rows] == [row["token"] for row in rows] == wanted
    assert "Filter(<lambda>) dropped 4 of 10 rows" in caplog.text
    assert list(batches(generator, "predict")[0]) == ["token"]


@pytest.mark.slow
def test_a_model_gets_its_own_features_and_a_samples_weight(tmp_path, caplog):
    class Mean(ig.Model):
        feature_spec = {
            "x": ig.FeatureSpec((1,), "float32"),
            "weight": ig.FeatureSpec((), "float32"),
        }
        label_spec = ig.FeatureSpec((), "float32", name="clicked")

        def network(self):
            return tf.keras.layers.Dense(1, use_bias=False)

        def loss(self, outputs, labels):
            return (outputs[:, 0] - labels) ** 2

    lines = (f"1,{int(n % 5 == 0)},u{n},{'de' if n % 7 else 'fr'}\n" for n in range(5000))
    (tmp_path / "t.csv").write_text("x,clicked,user,country\n" + "".join(lines))
    transforms = [
        ig.Split("user", 0, 0.9),
        ig.Filter(lambda features, _: features["country"] == "de"),
        ig.Sample("clicked", {0: 0.25}, weight_key="weight"),
    ]
    options = {"feature_spec": {"country": ig.FeatureSpec((), "string")}, "batch_size": 500}
    data = ig.TableInputGenerator(tmp_path / "t.csv", transforms=transforms, **options)
    model, where = Mean(weight_key="weight", learning_rate=0.03), {"model_dir": tmp_path / "run"}
    ig.train_eval(model, data, max_steps=200, **where)
    export = tf.saved_model.load(ig.export(model, export_dir=tmp_path / "export", **where))
    (score,) = export.signatures["tensors"](x=tf.ones([1, 1])).values()
    assert abs(score - 0.2) < 0.03 and "has no column" not in caplog.text


def test_a_weight_that_the_model_would_take_for_a_feature_is_refused(tmp_path):
    columns = {"x": np.arange(90.0), "y": np.arange(90) % 2}
    sample = ig.Sample("y", {0: 0.5}, weight_key="w")
    data = ig.ArrayInputGenerator(columns, label_keys="y", transforms=[sample])
    model = input_gen_models.WideAndDeepClassifier()
    for each in (data, ig.MixtureInputGenerator({"a": data})):
        with pytest.raises(ig.SpecError, match="Give the model weight_key='w'"):
            ig.train_eval(model, each, model_dir=tmp_path, max_steps=1)


def test_a_run_goes_on_and_is_told_of_another_chain(tmp_path, caplog):
    def generator(*transforms):
        return id_files(tmp_path, [40], transforms=transforms, batch_size=5)

    parts = [numpy_rows.trained_on(generator(EVEN), tmp_path / "run", 2) for _ in range(2)]
    assert sorted(parts[0] + parts[1]) == list(range(0, 40, 2)) and "exact" not in caplog.text
    numpy_rows.trained_on(generator(ig.Split("id", 0, 0.5)), tmp_path / "run", 1)
    assert "transforms changed from Filter(<lambda>) to Split('id', 0, 0.5)" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [None, 12])
def test_an_estimator_resumes_in_buckets(tmp_path, tokens):
    bucket = ig.Bucket("tokens", [2, 4], tokens_per_batch=tokens)
    generator = reading(
        token_file(tmp_path / "r"), feature_spec=SPECS, batching=bucket, batch_size=3
    )
    parts = [trained_on(generator, tmp_path / "run", steps) for steps in (7, 9)]
    assert parts[0] + parts[1] == ids(generator, "train", 16)


@pytest.mark.slow
def test_a_mixtures_weights_hold_for_the_kept_examples(tmp_path):
    members = {
        "rare": reading(
            token_file(tmp_path / "a", 40),
            feature_spec=SPECS,
            transforms=[ig.Filter(lambda x, _: x["id"] < 4)],
        ),
        "all": ig.ArrayInputGenerator({"id": np.arange(100, 140), "tokens": [[1], [1, 2]] * 20}),
    }
    options = {"transforms": [EVEN, ig.Map(with_seed)], "batching": ig.Bucket("tokens", [2, 3])}
    mixture = ig.MixtureInputGenerator(members, batch_size=8, **options)
    found = ids(mixture, "train", 100)
    assert (
        set(found) == {0, 2, *range(100, 140, 2)} and abs(np.mean(np.array(found) < 4) - 0.5) < 0.03
    )
    assert ids(mixture, "train", 10, start_step=90) == found[720:]
    assert sorted(ids(mixture)) == [0, 2, *range(100, 140, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"transforms": [ig.Split("id", 0, 0.8), ig.Map(with_seed)]},
        {"transforms": [ig.Sample("id", {3: 0}, weight_key="w"), ig.FlatMap(twice), ig.Windows(1)]},
        {"transforms": [ig.Map(only_tokens)], "batching": ig.Pack(8)},
        {"batching": ig.Bucket("tokens", [2, 4], tokens_per_batch=40)},
    ],
    ids=["map", "windows", "pack", "bucket"],
)
def test_check_generator_covers_them(tmp_path, options):
    path = token_file(tmp_path / "r", 12, 1)
    ig.testing.check_generator(lambda: reading(path, feature_spec=SPECS, **options))


def test_check_generator_finds_a_function_that_is_random_in_secret(tmp_path):
    def noisy(features, labels):
        return {
            "id": tf.ensure_shape(tf.numpy_function(np.random.rand, [], tf.float64), [])
        }, labels

    with pytest.raises(AssertionError, match="reproducible"):
        ig.testing.check_generator(lambda: id_files(tmp_path, [9], transforms=[ig.Map(noisy)]))


def test_gin_binds_them_once_to_a_mixture_and_its_members(tmp_path):
    gin.external_configurable(twice, "twice", "tests")
    gin.parse_config(f"""
        InputGenerator.transforms = [@Split(), @FlatMap()]
        InputGenerator.batching = @Pack()
        InputGenerator.feature_spec = {{"tokens": @tokens/FeatureSpec()}}
        tokens/FeatureSpec.shape = (None,)
        tokens/FeatureSpec.dtype = "int64"
        Split.key = "tokens"
        Split.start = 0
        Split.stop = 1
        FlatMap.fn = @twice
        Pack.length = 8
        MixtureInputGenerator.generators = {{"a": @FilePatternInputGenerator()}}
        FilePatternInputGenerator.file_patterns = "{token_file(tmp_path / "r", 5)}"
    """)
    (batch,) = batches(ig.MixtureInputGenerator())
    assert (batch["tokens_segment_ids"] > 0).sum() == 2 * 15


def test_transforms_and_batching_are_attributes_like_the_other_options(tmp_path):
    generator = reading(token_file(tmp_path / "r", 6), feature_spec=SPECS)
    generator.transforms, generator.batching = [EVEN, ig.Map(only_tokens)], ig.Pack(9)
    assert sorted(batches(generator)[0]["tokens"][0]) == [0, 2, 2, 2, 4, 4, 4, 4, 4]
    generator.transforms = [abs]
    with pytest.raises(TypeError, match="Wrap a function in Map"):
        batches(generator)


@pytest.mark.slow
def test_a_data_service_drops_and_maps_and_refuses_the_rest(tmp_path):
    api = tf.data.experimental.service
    dispatcher = api.DispatchServer()
    address = dispatcher.target.removeprefix("grpc://")
    worker = api.WorkerServer(api.WorkerConfig(address))
    options = {"feature_spec": SPECS, "service": ig.DataService(address), "num_epochs": 2}
    path = token_file(tmp_path / "r")
    found = batches(reading(path, transforms=[EVEN, ig.Map(with_seed)], **options), "train")
    options["service"] = None
    local = batches(reading(path, transforms=[EVEN, ig.Map(with_seed)], **options), "train")
    pairs = [
        sorted(pair for x in each for pair in zip(x["id"], x["seed"], strict=True))
        for each in (found, local)
    ]
    assert pairs[0] == pairs[1] and len(pairs[0]) == 30
    options["service"] = ig.DataService(address)
    for own in ({"transforms": [ig.Windows(1)]}, {"batching": ig.Bucket("tokens", [2])}):
        with pytest.raises(ValueError, match="cannot run on a data service, because .*trainer's"):
            reading(path, **options, **own).create_dataset("train")
    del worker


@pytest.mark.slow
def test_a_tpu_takes_packed_rows_and_refuses_buckets(tmp_path):
    def on_a_tpu(**options):
        generator = reading(token_file(tmp_path / "r"), feature_spec=SPECS, **options)
        return build(Job(open_input(generator, "train"), Placement(Shard(), 4, on_tpu=True)))

    packed = on_a_tpu(transforms=[ig.Map(only_tokens)], batching=ig.Pack(8))
    assert next(iter(packed))["tokens_positions"].shape == (4, 8)
    assert not any(next(iter(on_a_tpu(transforms=[EVEN, ig.Map(total)])))["id"] % 2)
    with pytest.raises(ig.SpecError, match="A TPU needs static shapes.*max_shape"):
        on_a_tpu(batching=ig.Bucket("tokens", [2]))


@pytest.mark.slow
def test_bench_shows_each_transforms_cost_and_what_it_kept(tmp_path, cli):
    (tmp_path / "my.gin").write_text(f"""
train_eval.train_input = @FilePatternInputGenerator()
FilePatternInputGenerator.file_patterns = "{token_file(tmp_path / "r", 1000)}"
InputGenerator.feature_spec = {{"id": @id/FeatureSpec(), "tokens": @tokens/FeatureSpec()}}
FeatureSpec.dtype = "int64"
id/FeatureSpec.shape = ()
tokens/FeatureSpec.shape = (None,)
InputGenerator.transforms = [@Split(), @Windows()]
Split.key = "id"
Split.start = 0
Split.stop = 0.5
Windows.size = 1
""")
    found = json.loads(cli("bench", "--gin_file=my.gin", "--seconds=0.05", "--json").out)
    names = ["1. Split('id', 0, 0.5)", "2. Windows(1, shift=1)"]
    assert list(found["stage_microseconds"]) == [
        "read",
        names[0],
        "parse",
        "decode",
        names[1],
        "preprocess",
    ]
    assert found["kept"] == pytest.approx(dict(zip(names, (0.5, 3), strict=True)), rel=0.1)


def test_an_analysis_describes_what_the_transforms_give(tmp_path):
    more = ig.Map(lambda x, y: ({"more": x["tokens"] + 1}, y))
    options = {"transforms": [EVEN, more], "batching": ig.Bucket("more", [2])}
    analysis = ig.analyze(reading(token_file(tmp_path / "r", 10), feature_spec=SPECS, **options))
    values = [n + 1 for n in range(0, 10, 2) for _ in range(1 + n % 5)]
    assert analysis.examples == 5 and analysis.features["more"]["mean"] == pytest.approx(
        np.mean(values)
    )


@pytest.mark.slow
def test_commands_on_a_table_that_is_split_sampled_and_mapped(tmp_path, cli):
    def squared(features, labels):
        return {**features, "x": features["x"] ** 2}, labels

    gin.external_configurable(squared, "squared", "tests")
    points = np.random.default_rng(0).normal(size=2000)
    lines = (f"{n},{x},{int(abs(x) > 1)}\n" for n, x in enumerate(points))
    (tmp_path / "t.csv").write_text("user,x,far\n" + "".join(lines))
    (tmp_path / "my.gin").write_text("""
include 'table.gin'
DATA = 't.csv'
EVAL_DATA = 't.csv'
LABEL = 'far'
train/InputGenerator.transforms = [@Split(), @Sample(), @Map()]
eval/InputGenerator.transforms = [@Split(), @Map()]
Split.key = 'user'
train/Split.start = 0
train/Split.stop = 0.8
eval/Split.start = 0.8
eval/Split.stop = 1
Sample.key = %LABEL
Sample.rates = {0: 0.5}
Sample.weight_key = 'w'
Map.fn = @squared
TableModel.weight_key = 'w'
train/TableInputGenerator.num_epochs = 20
""")
    assert "has no column" not in cli("train", "--gin_file=my.gin", "--model_dir=run").err
    held_out, everything = (
        cli("predict", "--model_dir=run", "--passthrough=user", *data) for data in ([], ["t.csv"])
    )
    rows = [json.loads(line) for line in everything.out.splitlines()]
    assert np.mean([x["classes"] == (abs(points[x["user"]]) > 1) for x in rows]) > 0.9
    some = [json.loads(line) for line in held_out.out.splitlines()]
    scores = [[x["logistic"] for x in some], [rows[x["user"]]["logistic"] for x in some]]
    np.testing.assert_allclose(*scores, atol=1e-5)
    assert len(rows) == 2000 and 300 < len(some) < 500
    assert f"dropped {2000 - len(some):,} of 2,000 rows" in held_out.err
