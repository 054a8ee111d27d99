"""The same programs run on plain TensorFlow 2.15, and under `input-gen run` on newer lines."""

import json
import pathlib
import sys

import pytest
import tensorflow as tf

from tests.helpers import ROOT, run

PROGRAMS = ROOT / "tests/training/programs"
RUN = (pathlib.Path(sys.executable).with_name("input-gen"), "run")
PYTHON = (sys.executable,) if tf.__version__.startswith("2.15") else RUN


def last_line(result):
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.by_version
def test_flags_a_canned_head_and_a_best_exporter(tmp_path):
    args = (f"--model_dir={tmp_path}", "--steps", 60, "left over")
    result = run(*PYTHON, PROGRAMS / "flags_and_heads.py", *args, check=False)
    assert result.returncode == 7, result.stderr
    found = last_line(result)
    assert found["auc"] > 0.99 and found["exports"] >= 1
    assert (found["step"], found["rest"]) == (60, ["left over"])


@pytest.mark.slow
@pytest.mark.by_version
def test_a_keras_model_a_checkpointed_input_and_summaries(tmp_path):
    found = last_line(run(*PYTHON, PROGRAMS / "keras_model.py", tmp_path))
    assert found["loss"] < 0.01 and found["total"] == sum(range(10)) and found["has_written"]
    assert (tmp_path / "counter/checkpoint_input").exists()


@pytest.mark.slow
def test_the_estimators_of_deepctr(tmp_path):
    found = last_line(run(*PYTHON, PROGRAMS / "deepctr_models.py", tmp_path))
    assert len(found) == 13 and min(found.values()) > 0.9, found


@pytest.mark.slow
def test_generators_and_models_work_with_v2_behavior_disabled(tmp_path):
    def results(behavior):
        (folder := tmp_path / behavior).mkdir()
        return last_line(run(sys.executable, PROGRAMS / "with_generators.py", folder, behavior))

    found = results("v1")
    assert [x[:2] for x in found.values()] == [[30, 30], [60, 60], [30, 30]]
    assert {name: x[2:] for name, x in found.items()} == results("v2")


@pytest.mark.by_version
@pytest.mark.parametrize("python", sorted({PYTHON, RUN}, key=len), ids=len)
def test_every_spelling_as_a_module(python):
    result = run(*python, "-m", "spellings", "--help", "-v", cwd=PROGRAMS)
    assert result.stdout.splitlines()[-1] == "__main__ ['--help', '-v']"


@pytest.mark.slow
def test_a_program_keeps_its_folder_its_children_and_its_sitecustomize(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'own'")
    (tmp_path / "beside.py").write_text("""if 1:
        def report():
            import tensorflow as tf, input_gen as ig
            print(ig.load_estimator() is tf.estimator, flush=True)
    """)
    (tmp_path / "main.py").write_text("""if __name__ == "__main__":
        import multiprocessing, sitecustomize, beside
        child = multiprocessing.get_context("spawn").Process(target=beside.report)
        child.start(), child.join()
        print(sitecustomize.MARK, child.exitcode)
        1 / 0
    """)
    result = run(*RUN, tmp_path / "main.py", check=False, PYTHONPATH=str(tmp_path / "site"))
    assert (result.returncode, result.stdout.split()) == (1, ["True", "own", "0"]), result.stderr
    assert result.stderr.count('  File "') == 1  # The traceback has no frame of ours.


@pytest.mark.slow
def test_a_program_for_version_1_is_told_of_the_flag():
    code = """if 1:
        import input_gen, tensorflow as tf, tensorflow.compat.v1 as v1
        for line in ("tf.contrib", "v1.contrib", "tf.compat.v1.contrib", "tf.Session",
                     "from tensorflow import contrib", "import tensorflow.contrib.slim"):
            try:
                exec(line)
            except (AttributeError, ImportError) as error:
                print("input-gen run --tf1" in str(error))
    """
    assert run(*RUN, "-c", code).stdout.split() == ["True"] * 6


def test_the_commands_own_help(cli):
    assert "input-gen run [--tf1] [--jit] [--check] -m MODULE" in cli("run", "--help").out
    assert "Give a script" in cli("run", status=2).err
