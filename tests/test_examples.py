import ast
import os
import sys

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import ROOT, batches, run_forked, run_python
from tests.training import toy

EXAMPLES = ROOT / "examples"
FULL_SET = "/usr/share/datasets/fashion-mnist"


def example(name, *args, **environment):
    return run_forked(sys.executable, EXAMPLES / name, *args, **environment).stdout.splitlines()


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists(FULL_SET), reason="needs Debian's dataset-fashion-mnist")
def test_arrays_into_the_canned_dnn_on_the_full_set(tmp_path):
    assert (
        float(example("arrays_to_canned_dnn.py", tmp_path, FASHION_MNIST=FULL_SET)[-1].split()[1])
        >= 0.86
    )


@pytest.mark.slow
def test_784_scalar_features_train(tmp_path):
    assert float(example("arrays_to_canned_dnn.py", tmp_path, "--scalars")[-1].split()[1]) > 0.5


def test_the_plugins_run_as_programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert example("arrow_transform.py") == ["[3, 5] [1, 0]"]
    assert "'position'" in example("hdf5_generator.py")[0]
    assert len((EXAMPLES / "hdf5_generator.py").read_text().splitlines()) < 40


@pytest.mark.slow
def test_the_augmentations_resume_exactly():
    assert example("augmentations.py") == [
        "Resumes exactly: True",
        "Each label sums to: [1.0, 1.0, 1.0, 1.0]",
    ]


def test_images_of_their_own_shapes(tmp_path):
    assert example("images_of_their_own_shapes.py", tmp_path) == [
        "[(1, 28, 28, 1), (1, 14, 56, 1)]",
        "(32, 26, 54, 8) [[28, 28, 1], [14, 56, 1]]",
    ]


@pytest.mark.slow
def test_two_generators_stop_after_their_epochs(tmp_path):
    results = ast.literal_eval(example("two_generators.py", tmp_path)[-1])["eval"]
    assert (results["global_step"], results["examples"]) == (150, 5000) and results["loss"] < 0.7


@pytest.mark.slow
def test_an_own_binary_with_an_own_generator(tmp_path, monkeypatch):
    for number, points in enumerate(np.random.default_rng(0).normal(size=(3, 40, 2))):
        rows = np.column_stack([points, points[:, 0] > points[:, 1]])
        np.savetxt(tmp_path / f"{number}.csv", rows, delimiter=",", header="x,y,side", comments="")
    output = example("train_binary.py", f"--csv={tmp_path}/*.csv", f"--model_dir={tmp_path}/run")
    assert ast.literal_eval(output[-1])["eval"]["accuracy"] > 0.95
    monkeypatch.syspath_prepend(EXAMPLES)
    from csv_generator import CsvInputGenerator

    ig.testing.check_generator(lambda: CsvInputGenerator(f"{tmp_path}/*.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "suffix", "stops"),
    [("numpy_loop.py", "npz", (33, 80)), ("keras3_fit.py", "keras", (1, 3))],
)
def test_other_loops_resume_exactly_and_load_no_estimator(tmp_path, name, suffix, stops):
    if name == "keras3_fit.py" and tf.__version__.startswith("2.15"):
        pytest.skip("TensorFlow 2.15 comes with Keras 2")
    code = """if 1:
        import runpy, sys
        script, folder, suffix, first, last = sys.argv[1:]
        for name, stop in [("broken", first), ("broken", last), ("whole", last)]:
            sys.argv = [script, f"{folder}/{name}.{suffix}", stop]
            runpy.run_path(script)
        assert "tensorflow_estimator" not in sys.modules
    """
    lines = run_python(code, EXAMPLES / name, tmp_path, suffix, *stops).stdout.splitlines()
    halfway, resumed, unbroken = (line for line in lines if line.startswith("checksum"))
    assert halfway != resumed == unbroken


@pytest.mark.slow
def test_the_strategy_loop_resumes_and_matches_numpy(tmp_path):
    for steps in (3, 8):
        found = ast.literal_eval(example("strategy_loop.py", tmp_path, steps)[-1])
    points = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    data = ig.ArrayInputGenerator({"x": points}, points @ np.float32([1, -2, 3]), batch_size=16)
    np.testing.assert_allclose(found, toy.descend(batches(data, "train", 8)), rtol=1e-5)


@pytest.mark.slow
def test_a_keyword_spotter_learns_from_wav_and_flac_files(tmp_path):
    import soundfile

    random = np.random.default_rng(0)
    for word, pitch in (("low", 300), ("middle", 700), ("high", 1500)):
        (tmp_path / word).mkdir()
        for number in range(30):
            times = np.arange(random.integers(8000, 16_000)) / 16_000
            wave = 0.3 * np.sin(2 * np.pi * pitch * random.uniform(0.9, 1.1) * times)
            kind = "wav" if number % 5 else "flac"
            soundfile.write(tmp_path / word / f"{number}.{kind}", wave, 16_000)
    lines = example("keyword_spotter.py", tmp_path, tmp_path / "_run")
    assert ast.literal_eval(lines[-1])["eval"]["accuracy"] > 0.9
    assert list(ig.load_specs(tmp_path / "_run/export/assets.extra/input_specs.json")) == ["wave"]


@pytest.mark.slow
def test_a_language_model_learns_from_text_with_a_tokenizer_of_its_own(tmp_path):
    random, names = np.random.default_rng(0), ["Ada", "Émile", "Kofi", "Mei"]
    sentences = [f"{one} gave {other} a book." for one in names for other in names]
    lines = (" ".join(random.choice(sentences, random.integers(1, 40))) for _ in range(200))
    (tmp_path / "text.txt").write_text("\n".join(lines), encoding="utf-8")
    lines = example("tokenized_language_model.py", tmp_path / "text.txt", tmp_path / "run")
    assert ast.literal_eval(lines[-1])["eval"]["loss"] < 1  # Guessing a token gives over 2.
    exported = tf.saved_model.load(str(tmp_path / "run" / "export"))
    (scores,) = exported.signatures["tensors"](tokens=tf.constant([[0, 5]], tf.int64)).values()
    assert scores.shape == (1, 64, 500)
