import sys

import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import ROOT, run, run_python

bridged_only = pytest.mark.skipif(
    tf.__version__.startswith("2.15"), reason="2.15 has its own estimator"
)


@pytest.mark.slow
@pytest.mark.by_version
def test_an_old_program_runs_after_one_call():
    assert run(sys.executable, ROOT / "scripts/estimator_smoke_test.py").stdout.startswith("passed")
    assert ig.load_estimator().Estimator.__module__.startswith("tensorflow_estimator.")


@bridged_only
def test_what_is_not_supplied_says_so():
    with pytest.raises(NotImplementedError, match="TPU embedding columns"):
        tf.compat.v1.tpu.experimental.AdagradParameters(0.1)


@pytest.mark.slow
@bridged_only
def test_a_tensorflow_that_breaks_it_and_keras_3_are_clear_errors():
    code = """if 1:
        import sys, tensorflow as tf, input_gen as ig
        if sys.argv[1] == "newer":
            tf.__version__ = "2.99.0"
            sys.modules["tensorflow_estimator.python.estimator.run_config"] = None
        else:
            tf.keras.layers
        ig.load_estimator()
    """
    assert "2.99.0" in (last := run_python(code, "newer", check=False).stderr.splitlines()[-1])
    assert "pip install 'tensorflow==2.22.*'" in last
    assert "already loaded as Keras 3" in run_python(code, "keras", check=False).stderr
