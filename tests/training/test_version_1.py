"""`input-gen run --tf1`, against what the real TensorFlow 1.15 wrote and printed."""

import ast
import json
import pathlib
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from scripts.record_tf115 import LISTS, PROGRAMS, RECORDED, STEPS, arguments, public_paths
from tests.helpers import run
from tests.training.test_old_programs import RUN, last_line

pytestmark = pytest.mark.by_version
TF1 = (*RUN, "--tf1")
PRINTED = json.loads((RECORDED / "printed.json").read_text())


def assert_close(found, wanted, absolute=1e-5):
    tf.nest.assert_same_structure(found, wanted)
    for own, other in zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True):
        assert own == (pytest.approx(other, 1e-4, absolute) if type(other) is float else other)


@pytest.mark.slow
@pytest.mark.parametrize("program", STEPS)
def test_a_program_learns_and_goes_on_from_its_old_checkpoint(program, tmp_path):
    shutil.copytree(RECORDED / program, tmp_path / "old")
    assert_close(last_line(run(*TF1, *arguments(program, tmp_path / "old", 0))), PRINTED[program])
    (tmp_path / "new").mkdir()
    found = last_line(run(*TF1, *arguments(program, tmp_path / "new", STEPS[program])))
    assert found["accuracy"] > 0.9 and found["variables"] == PRINTED[program]["variables"]


@pytest.mark.slow
def test_arguments_defaults_and_results_are_those_of_1_15(tmp_path):
    (tmp_path / "paths").write_text(public_paths())
    found = last_line(run(*TF1, PROGRAMS / "small_things.py", tmp_path / "paths"))
    wanted = dict(PRINTED["small_things"])
    old, new = wanted.pop("signatures"), found.pop("signatures")
    assert old.keys() == new.keys() and "AttributeError" not in new.values()
    # Those that 1.15 lacks had left `contrib` before it.
    compared = {path: x for path, x in old.items() if isinstance(x, list)}
    assert len(compared) > 200
    differ = {path for path, x in compared.items() if new[path][: len(x)] != x}
    # The first one's reader of None means the same. The others now take more calls, as decorators.
    assert differ == {
        "data.make_batched_features_dataset",
        "eager.custom_gradient",
        "eager.py_func",
    }
    assert_close(found, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("program", LISTS)
def test_variables_values_and_gradients_are_those_of_1_15(program):
    found = last_line(run(*TF1, PROGRAMS / f"{program}.py"))
    assert found.keys() == PRINTED[program].keys()
    for name, wanted in PRINTED[program].items():
        assert_close({name: found[name]}, {name: wanted}, absolute=1e-3)


@pytest.mark.slow
def test_every_spelling_and_what_is_not_supplied(tmp_path):
    (tmp_path / "main.py").write_text("""if 1:
        import importlib, inspect, multiprocessing, numpy as np
        assert np.float is float and np.Inf == np.inf and np.product([2, 3]) == 6
        from tensorflow.contrib.tpu.python.tpu import tpu_config, tpu_function
        import tensorflow as tf, tensorflow.compat.v1 as v1, tensorflow.compat.v2 as v2
        import tensorflow.contrib.layers, tensorflow.contrib.slim.nets as nets, tensorflow.gfile
        from tensorflow import contrib, flags, keras, train
        from tensorflow.contrib import tpu as contrib_tpu
        from tensorflow.contrib.data.python.ops import batching
        from tensorflow.contrib.framework import nest
        from tensorflow.contrib.framework.python.ops import add_arg_scope, arg_scope, variables
        from tensorflow.contrib.layers import *
        from tensorflow.contrib.layers.python.layers import batch_norm, utils
        from tensorflow.contrib.slim.python.slim.nets.resnet_v1 import resnet_v1_50
        from tensorflow.contrib.training.python.training.hparam import HParams
        from tensorflow.estimator import Estimator
        from tensorflow.keras.layers import Dense
        from tensorflow.train import AdamOptimizer
        import tensorflow.python.ops.array_ops as array_ops
        from collections import Mapping
        import keras as alone, tensorflow.python.keras.backend as backend
        from keras.layers.core import Dense as CoreDense
        from keras.utils import np_utils
        from tensorflow.contrib.tensorboard.plugins import projector
        from tensorflow.python.keras.layers import BatchNormalization
        from tensorflow.python.keras.models import Sequential
        from tensorflow.python.framework import ops
        from tensorflow.python.training.tracking import base, graph_view, tracking
        import tensorflow_datasets as tfds

        def report():
            print(tf.contrib.training.HParams(a=1), flush=True)

        if __name__ == "__main__":
            assert importlib.import_module("tensorflow") is tf and tf.__version__ == "1.15.5"
            assert contrib is tf.contrib is v1.contrib
            assert contrib is importlib.import_module("tensorflow.contrib")
            assert tpu_config.RunConfig is contrib_tpu.RunConfig and nest.is_sequence([])
            assert layer_norm is contrib.slim.layer_norm
            assert batching.unbatch is contrib.data.unbatch
            assert nets.resnet_v1.resnet_v1_50 is resnet_v1_50
            assert HParams is contrib.training.HParams
            assert Estimator is tf.estimator.Estimator is v1.estimator.Estimator
            assert AdamOptimizer is train.AdamOptimizer and Dense is tf.keras.layers.Dense
            assert not tf.executing_eagerly() and not hasattr(v2, "Session")
            assert Sequential is keras.Sequential and CoreDense is Dense
            model = Sequential([Dense(1, input_shape=[1], kernel_initializer="zeros")])
            model.compile(alone.optimizers.Adam(lr=0.3), "mse")
            model.fit([[1.0]], [1.0], verbose=0)
            assert np.allclose(backend.get_session().run(model.weights[1]), 0.3, atol=1e-3)
            assert model.predict_classes(np.array([[1.0], [0.0]])).tolist() == [[1], [0]]

            assert callable(tfds.load) and issubclass(tracking.AutoTrackable, base.Trackable)
            ops.register_tensor_conversion_function(HParams, lambda x, **_: tf.constant(x.a))
            assert backend.eval(tf.identity(HParams(a=3))) == 3
            assert tf.placeholder("float", [8 / 2]).shape == [4]
            assert inspect.getargspec(lambda a, b=1: 0) == (["a", "b"], None, None, (1,))
            mirrored = contrib.distribute.MirroredStrategy(num_gpus=0)
            assert mirrored.num_replicas_in_sync == 1

            # As Keras 2.15 names them, and so release 0.3.
            with tf.Graph().as_default(), tf.Session() as session:
                shapes = {"kernel": [1, 4], "recurrent_kernel": [1, 4], "bias": [4]}
                for name, shape in shapes.items():
                    tf.Variable(tf.fill(shape, 7.0), name=f"words/lstm_cell/{name}")
                session.run(tf.global_variables_initializer())
                path = train.Saver().save(session, "of_0_3")
            with tf.Graph().as_default(), tf.Session() as session:
                layer = keras.layers.LSTM(1, name="words")
                layer(tf.zeros([1, 1, 1]))
                train.Saver().restore(session, path)
                assert layer.weights[0].name == "words/kernel:0"
                assert all((x == 7).all() for x in session.run(layer.weights))

            import input_gen as ig
            dataset = ig.ArrayInputGenerator({"x": [1, 2]}).create_dataset("eval")
            batch = tf.data.make_initializable_iterator(dataset)
            with tf.Session() as session:
                session.run(batch.initializer)
                assert session.run(batch.get_next())["x"].tolist() == [1, 2]

            for line in ("tf.contrib.gan", "tf.contrib.opt.LARSOptimizer", "contrib.slim.crf",
                         "from tensorflow.contrib import ffmpeg", "import tensorflow.contrib.kfac",
                         "from tensorflow.contrib.layers import real_valued_column"):
                try:
                    exec(line)
                except (AttributeError, ImportError) as error:
                    sentence = str(error).partition(". ")[0]
                    print(sentence.partition("does not supply ")[2], flush=True)
            child = multiprocessing.get_context("spawn").Process(target=report)
            child.start(), child.join()
    """)
    names = [
        "gan",
        "opt.LARSOptimizer",
        "slim.crf",
        "ffmpeg",
        "kfac",
        "layers.real_valued_column",
    ]
    assert run(*TF1, "main.py", cwd=tmp_path).stdout.split() == [
        *(f"tf.contrib.{name}" for name in names),
        "a=1",
    ]


@pytest.mark.slow
def test_a_strategy_for_more_gpus_than_there_are_trains(tmp_path):
    code = """if 1:
        import sys, tensorflow as tf

        def model_fn(features, mode):
            loss = tf.reduce_sum(features * tf.get_variable("w", initializer=0.0))
            step = tf.train.GradientDescentOptimizer(1).minimize(loss, tf.train.get_global_step())
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

        for name, strategy in [
            ("contrib", tf.contrib.distribute.MirroredStrategy(num_gpus=2)),
            ("core", tf.distribute.MirroredStrategy(["/gpu:0", "/gpu:9"])),
        ]:
            config = tf.estimator.RunConfig(f"{sys.argv[1]}/{name}", train_distribute=strategy)
            estimator = tf.estimator.Estimator(model_fn, config=config)
            estimator.train(lambda: tf.data.Dataset.from_tensor_slices([1.0, 2.0, 4.0, 8.0]))
            print(estimator.get_variable_value("w"), estimator.get_variable_value("global_step"))
    """
    assert run(*TF1, "-c", code, tmp_path).stdout.split() == ["-7.5", "2"] * 2  # As 1.15.5 prints.


@pytest.mark.slow
def test_without_the_flag_slim_and_numpy_work_and_an_old_name_ends_with_advice():
    code = """if 1:
        import numpy as np, tensorflow as tf, tf_slim
        assert np.quantile([1, 2], 0.5, interpolation="lower") == 1 and np.NaN != np.NaN
        assert np.in1d([[1], [2]], [2]).tolist() == [False, True] and "float" not in dir(np)
        assert np.fromstring(b"ab", np.uint8).tolist() == [97, 98]
        with tf.Graph().as_default():
            image = {"image/encoded": tf.constant(""), "image/format": tf.constant("png")}
            tf_slim.tfexample_decoder.Image().tensors_to_item(image), tf_slim.local_variable(1)
            print(tf_slim.batch_norm(tf.zeros([2, 3, 3, 1])).shape)
        tf.train.AdamOptimizer
    """
    result = run(*RUN, "-c", code, check=False)
    assert result.stdout.strip() == "(2, 3, 3, 1)", result.stderr
    assert result.stderr.endswith("Start it with `input-gen run --tf1`.\n")


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import pkg_resources", "pip install setuptools==80.9.0"),
        ("import pandas; pandas.DataFrame().append", "pip install pandas==1.5.3"),
        ("import PIL.Image; PIL.Image.ANTIALIAS", "pip install Pillow==9.5.0"),
    ],
)
def test_what_cannot_be_restored_names_a_version_that_works(code, advice):
    assert advice in run(*RUN, "-c", code, check=False).stderr.splitlines()[-1]


def test_pandas_input_fn_takes_text():
    import pandas as pd

    ig.load_estimator()
    rows = pd.DataFrame({"word": ["a", "b"]}, index=["x", "y"]).astype("string")
    input_fn = tf.compat.v1.estimator.inputs.pandas_input_fn(rows, rows["word"], shuffle=False)
    with tf.Graph().as_default():
        features, labels = input_fn()
        with tf.compat.v1.train.MonitoredSession() as session:
            np.testing.assert_array_equal(
                session.run([features["word"], labels]), [[b"a", b"b"]] * 2
            )


def test_tf_slim_finds_every_private_name_that_it_uses():
    ig.load_estimator()
    import tf_slim

    used = set()
    for path in pathlib.Path(tf_slim.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        imports = (x for x in nodes if isinstance(x, ast.ImportFrom) and "test" not in path.name)
        modules = {y.asname or y.name: f"{x.module}.{y.name}" for x in imports for y in x.names}
        named = (x for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.value, ast.Name))
        used |= {(modules.get(x.value.id, ""), x.attr) for x in named}
    private = [(x, name) for x, name in used if x.startswith("tensorflow.") and x in sys.modules]
    assert len(private) > 200
    assert not [(x, name) for x, name in private if not hasattr(sys.modules[x], name)]
