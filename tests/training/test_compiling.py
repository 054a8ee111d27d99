"""`jit` and `deterministic`. XLA's own log says how often it has compiled."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen_models import MLPClassifier
from tests.helpers import COMMAND, run, run_python
from tests.training import toy

pytestmark = pytest.mark.slow

LOGGING = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_compilation_profiler=1"}
MODELS = """if 1:
    import json, sys, numpy as np, input_gen as ig, input_gen_models as models

    random, rows = np.random.default_rng(0), 4000
    x = random.normal(size=(rows, 4, 4, 1)).astype(np.float32)
    users = random.zipf(1.3, rows) % 500
    lists = [random.integers(300, size=n) for n in random.integers(1, 9, rows)]
    score = x[:, 0, 0, 0] + users % 2 + random.normal(size=rows) / 2
    table = {"x": x[:, 0, 0, 0], "user": users.astype(str), "items": lists}
    specs = {"x": ig.FeatureSpec((), "float32"), "user": ig.FeatureSpec((), "string"),
             "items": ig.FeatureSpec((None,), "int64", layout="sparse")}

    for name in sys.argv[2:]:
        is_dense = name.startswith(("MLP", "Conv", "CannedDNNRegressor"))
        labels = score.astype(np.float32) if "Regressor" in name else (score > 0.5).astype(int)
        data = ig.ArrayInputGenerator(
            {"x": x} if is_dense else table, labels, feature_spec=None if is_dense else specs)
        options = {"feature_spec": None, "label_spec": None}
        options |= {"num_classes": 2} if name.endswith("Classifier") and "Wide" not in name else {}
        options |= {"dropout": 0.2} if name.startswith(("MLP", "Conv", "Table")) else {}
        options |= {"filters": [4]} if name == "ConvClassifier" else {}
        for jit in (False, True):
            print("RUN", name, jit, file=sys.stderr, flush=True)
            found = ig.train_eval(getattr(models, name)(**options), data, data, max_steps=1000,
                                  model_dir=f"{sys.argv[1]}/{name}{jit}", jit=jit)
            print(json.dumps(found["eval"]), flush=True)
"""


def compilations(log):
    return len(re.findall(r"Compiled cluster\S* \d+ times", log))


@pytest.mark.parametrize(
    "names",
    [
        "TableModel WideAndDeepClassifier MLPClassifier MLPRegressor ConvClassifier",
        "CannedDNNClassifier CannedLinearClassifier CannedDNNRegressor CannedLinearRegressor",
    ],
    ids=["own", "canned"],
)
def test_ready_made_models_compile_a_few_times_and_reach_the_same_metrics(tmp_path, names):
    result = run_python(MODELS, tmp_path, *names.split(), **LOGGING)
    counts = list(map(compilations, re.split("^RUN", result.stderr, flags=re.MULTILINE)[1:]))
    metrics = list(map(json.loads, result.stdout.splitlines()))
    assert len(counts) == len(metrics) == 2 * len(names.split())
    assert not any(counts[::2]) and 0 < max(counts) <= 30, counts
    assert not re.search(r"Compiled cluster\S* ([2-9]|\d\d+) times", result.stderr)
    for plain, compiled in zip(metrics[::2], metrics[1::2], strict=True):
        assert compiled == pytest.approx(plain, rel=0.02, abs=0.002)


@pytest.mark.by_version
def test_dropout_and_resuming_hold_when_it_is_compiled(tmp_path):
    def weights(name, *stops, **options):
        labels = (toy.TARGETS > 0).astype(int)
        data = ig.ArrayInputGenerator({"x": toy.POINTS}, labels, batch_size=8)
        model = MLPClassifier(feature_spec=None, num_classes=2, hidden_units=[16], dropout=0.5)
        folder = tmp_path / name
        options["deterministic"] = True
        for stop in stops:
            ig.train_eval(model, data, model_dir=folder, max_steps=stop, **options)
        reader = tf.train.load_checkpoint(str(folder))
        names = sorted(reader.get_variable_to_shape_map())
        return np.concatenate([np.ravel(reader.get_tensor(name)) for name in names])

    whole = weights("whole", 30, jit=True)
    np.testing.assert_array_equal(weights("broken", 11, 30, jit=True), whole)
    np.testing.assert_allclose(weights("plain", 30), whole, atol=1e-4)


@pytest.mark.by_version
def test_the_input_gives_the_same_bits_when_the_step_is_compiled(tmp_path):
    def noisy(features, labels, seed):
        noise = tf.random.stateless_normal(tf.shape(features["x"]), seed)
        return {"x": tf.tanh(tf.exp(features["x"] + noise) / 3)}, labels

    class Look(tf.estimator.SessionRunHook):
        def __init__(self, tensor, seen):
            self.tensor, self.seen = tensor, seen

        def before_run(self, _):
            return tf.estimator.SessionRunArgs(self.tensor)

        def after_run(self, _, values):
            self.seen.append(values.results)

    def batches(jit):
        def model_fn(features, mode):
            spec = summing({"tokens": features["x"]}, mode)
            return spec._replace(training_hooks=[Look(features["x"], seen)])

        seen = []
        data = toy.data(preprocess_fn=noisy, batch_size=8)
        ig.train_eval(model_fn, data, model_dir=tmp_path / str(jit), max_steps=9, jit=jit)
        return np.stack(seen)

    np.testing.assert_array_equal(batches(True), batches(False))


def summing(features, mode):
    weight = tf.compat.v1.get_variable("weight", ())
    loss = tf.reduce_mean(tf.square(tf.tanh(tf.cast(features["tokens"], tf.float32) * weight) - 1))
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.1)
    step = optimizer.minimize(loss, tf.compat.v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)


def test_shapes_that_keep_changing_are_named(tmp_path, caplog):
    def warnings(name, **options):
        lists = {"tokens": [[1] * (n + 1) for n in range(30)]}
        data = ig.ArrayInputGenerator(lists, batch_size=1, shuffle=False, **options)
        ig.train_eval(summing, data, model_dir=tmp_path / name, max_steps=30, jit=True)
        return [line for line in caplog.messages if "XLA" in line]

    assert warnings("packed", batching=ig.Pack(30)) == []
    (warning,) = warnings("padded")
    assert "features['tokens'] has had (1, 1), (1, 2), (1, 3)" in warning and "Bucket" in warning


@pytest.mark.by_version
def test_run_compiles_an_old_programs_estimator_and_its_session(tmp_path):
    (tmp_path / "old.py").write_text("""if 1:
        import sys, tensorflow as tf

        def lists():
            return tf.data.Dataset.range(1, 25).map(lambda n: {"tokens": tf.ones([1, n])})

        def model_fn(features, mode):
            loss = tf.reduce_mean(tf.tanh(features["tokens"] * tf.get_variable("w", ())) ** 2)
            step = tf.train.AdamOptimizer().minimize(loss, tf.train.get_global_step())
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

        tf.estimator.Estimator(model_fn, "run").train(lists)
        print("SESSION", file=sys.stderr, flush=True)
        x = tf.placeholder(tf.float32, [2])
        y = tf.reduce_sum(tf.exp(tf.sin(x) * x) + x)
        print(tf.Session().run(y, {x: [0, 0]}), sys.argv[1:])
    """)
    result = run(*COMMAND, "run", "--jit", "--tf1", "old.py", "--jit", cwd=tmp_path, **LOGGING)
    assert result.stdout == "2.0 ['--jit']\n" and "features['tokens'] has had" in result.stderr
    assert all(map(compilations, result.stderr.split("SESSION")))


@pytest.mark.by_version
def test_determinism_holds_for_the_run_alone_and_beside_every_kind_of_input(tmp_path):
    def refuses_unseeded_ops():
        with tf.Graph().as_default():
            try:
                tf.random.uniform([])
            except RuntimeError:
                return True
        return False

    def noisy(features, labels, seed):
        return {"x": features["x"] + tf.random.stateless_normal([3], seed)}, labels

    class Look(tf.estimator.SessionRunHook):
        def begin(self):
            seen.append(refuses_unseeded_ops())

    seen = []
    steps = [
        ig.Filter(lambda x, _: x["x"][:, 0] > -1),
        ig.Map(noisy),
        ig.PyMap(lambda x, y: (x, y)),
    ]
    data = toy.data(transforms=steps, preprocess_fn=noisy, batch_size=8)
    for name, options in [("a", {}), ("b", {"deterministic": True, "prefetch_to_device": True})]:
        folder = tmp_path / name
        ig.train_eval(
            toy.Line(), data, data, model_dir=folder, max_steps=9, hooks=Look(), **options
        )
    assert seen == [False, True] and not refuses_unseeded_ops()
    np.testing.assert_allclose(toy.weights(tmp_path / "a"), toy.weights(tmp_path / "b"), rtol=1e-5)
