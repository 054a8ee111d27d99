import functools
import logging
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import types
import warnings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN is on for some processors only, and its pass over each graph takes a tenth of the time.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A GPU would multiply with 10 bits of a float, in the tests' own processes too.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
if "PYTEST_XDIST_WORKER" not in os.environ:  # The workers share it, so a kernel compiles once.
    _cache = tempfile.TemporaryDirectory(prefix="input-gen-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ.pop("TF_CONFIG", None)

import gin
import pytest
from absl import flags

import input_gen as ig
from input_gen.cli.main import main
from input_gen.engine.machine import cores
from tests.forks import Fork
from tests.helpers import fresh_environment
from tests.savings import spare_collections_and_printing, spare_stack_traces

# A shell starts background jobs with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
ig.load_estimator()
spare_collections_and_printing()
spare_stack_traces()


def pytest_xdist_auto_num_workers():
    return cores() + 1  # Tests of clusters and time limits spend much of their time waiting.


@pytest.fixture(autouse=True)
def _no_gin_bindings():
    yield
    gin.clear_config()


@pytest.fixture
def spawn(tmp_path):
    """Starts processes, each with a log file as `log`, and ends those that are left."""
    started = []

    def start(*command, forked=False, **environment):
        command, log = list(map(str, command)), tmp_path / f"process-{len(started)}.log"
        with log.open("w") as file:
            if forked:
                process = Fork(command, environment, log)
            else:
                environment = fresh_environment(**environment)
                process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def fork(spawn):
    """The same, for `python -c` or `python -m`, without the seconds that imports take."""
    return functools.partial(spawn, forked=True)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, which saves loading TensorFlow each time."""
    if not pathlib.Path.cwd().is_relative_to(tmp_path):
        monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    logger = logging.getLogger("input_gen")

    def call(*args, status=0):
        try:
            with warnings.catch_warnings():
                code = main(["input-gen", *map(str, args)])
        except SystemExit as stop:
            code = stop.code
        finally:
            for module, own in list(flags.FLAGS.flags_by_module_dict().items()):
                for flag in list(own) if module.startswith("input_gen.") else ():
                    delattr(flags.FLAGS, flag.name)
            logger.handlers, logger.propagate = [], True
            logger.setLevel(logging.WARNING)
            gin.clear_config()
        out, err = capsys.readouterr()
        assert code == status, out + err
        return types.SimpleNamespace(out=out, err=err)

    return call
