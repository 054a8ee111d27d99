"""What new processes print that nobody has asked for."""

import re

import pytest

from tests.helpers import COMMAND, run, run_python

pytestmark = [pytest.mark.slow, pytest.mark.by_version]

# With oneDNN, TensorFlow has the most to say as it loads.
AS_USUAL = {"TF_CPP_MIN_LOG_LEVEL": "", "TF_ENABLE_ONEDNN_OPTS": "1"}


def test_the_demo_prints_only_its_progress_and_its_results(tmp_path):
    flags = ["--gin_file=quickstart.gin", "--gin_param=train_eval.max_steps=5"]
    result = run(*COMMAND, "train", *flags, f"--model_dir={tmp_path}", TF_ENABLE_ONEDNN_OPTS="1")
    lines = list(filter(str.strip, re.split("[\r\n]", result.stderr + result.stdout)))
    assert lines[-1].startswith("eval: accuracy")
    assert [line for line in lines[:-1] if not line.startswith("Training")] == []


def test_run_drops_the_lines_of_the_start_and_keeps_real_warnings(tmp_path):
    code = """if 1:
        import sys, tensorflow as tf
        print("LOADED", file=sys.stderr, flush=True)
        tf.estimator.LinearClassifier([tf.feature_column.numeric_column("x")], "run")
        tf.compat.v1.to_float(1)
        tf.get_logger().warning("From %s: a real warning", "here")
    """
    (tmp_path / "a.py").write_text(code)
    said = run(*COMMAND, "run", "a.py", cwd=tmp_path, **AS_USUAL).stderr
    assert said.startswith("LOADED") and "Keras" not in said and "tf.keras" not in said
    assert "Use `tf.cast` instead" in said and "a real warning" in said


def test_what_a_broken_tensorflow_says_as_it_crashes_is_passed_on(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os.write(2, b'No AVX'); os._exit(3)")
    code = """if 1:
        from input_gen import startup_lines
        startup_lines.drop_when_imported()
        import tensorflow
    """
    result = run_python(code, cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr) == (3, "No AVX")


def test_train_eval_warns_of_nothing_that_is_deprecated(tmp_path):
    code = """if 1:
        import sys, numpy as np, input_gen as ig, input_gen_models as models
        data = ig.ArrayInputGenerator({"x": np.arange(64.0), "s": ["a"] * 64}, np.arange(64) % 2)
        options = {"feature_spec": None, "label_spec": None, "num_classes": 2}
        for model in (models.CannedDNNClassifier(**options), models.TableModel()):
            folder = f"{sys.argv[1]}/{type(model).__name__}"
            ig.train_eval(model, data, data, model_dir=folder, max_steps=2)
            ig.export(model, model_dir=folder, export_dir=f"{folder}/export")
    """
    assert "deprecated" not in run_python(code, tmp_path).stderr
