"""Kernels are compiled once for a machine, and nothing about their cache can stop a program."""

import os
import re
import sys

import pytest

from tests.helpers import ROOT, finish, run_python, write_ids

pytestmark = pytest.mark.slow

PROGRAM = """if 1:
    import os, pwd, sys
    if not os.environ["HOME"]:  # As for a user whom a container does not know.
        pwd.getpwuid = {}.__getitem__
    from numba.core import event
    import input_gen as ig

    with event.install_recorder("numba:compile") as compiling:
        print(ig.summarize(sys.argv[1]).records, "records")
    print("compiled" if compiling.buffer else "loaded")
"""


@pytest.fixture
def program(tmp_path):
    """It runs the smallest kernel, with a cache folder of its own."""
    pattern = write_ids(tmp_path, [5])

    def run(**environment):
        environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), **environment}
        said = run_python(PROGRAM, pattern, cwd=tmp_path, **environment).stdout.split()
        assert said[0] == "5"
        return said[-1]

    return run


def test_a_cache_that_is_damaged_or_open_to_others_is_made_again(tmp_path, program):
    assert [program(), program()] == ["compiled", "loaded"]
    (path,) = (tmp_path / "cache/input-gen/kernels").glob("*.npz")
    sound, middle = path.read_bytes(), path.stat().st_size // 2
    flipped = sound[:middle] + bytes([sound[middle] ^ 1]) + sound[middle + 1 :]
    for damaged in (sound[:middle], flipped):
        path.write_bytes(damaged)
        assert program() == "compiled"
    path.chmod(0o666)
    assert [program(), program()] == ["compiled", "loaded"]


def test_it_works_without_a_home_and_writes_nowhere_else(tmp_path, program):
    (tmp_path / "file").touch()
    before = {*tmp_path.rglob("*"), *ROOT.glob("input_gen/**/*.n[bp]?")}
    assert program(XDG_CACHE_HOME=str(tmp_path / "file/cache")) == "compiled"
    assert program(XDG_CACHE_HOME="", HOME="", NUMBA_DISABLE_JIT="1") == "compiled"
    assert {*tmp_path.rglob("*"), *ROOT.glob("input_gen/**/*.n[bp]?")} == before


def test_several_processes_may_start_at_once(tmp_path, program, spawn):
    command = sys.executable, "-c", PROGRAM, f"{tmp_path}/part-*"
    processes = [spawn(*command, XDG_CACHE_HOME=str(tmp_path / "cache")) for _ in range(3)]
    finish(*processes)
    assert all("5 records" in process.log.read_text() for process in processes)
    assert program() == "loaded" and len(os.listdir(tmp_path / "cache/input-gen/kernels")) == 1


def test_no_spec_compiles_a_kernel_again_and_none_is_bound_to_one_processor(tmp_path):
    code = """if 1:
        import gc, random, numba
        import input_gen as ig
        from tests.engine import cases

        for seed in range(40):
            rng = random.Random(seed)
            specs = cases.any_specs(rng)
            paths = ig.write_records(cases.rows_for(specs, rng, 5), f"{seed}", specs=specs)
            next(ig.FilePatternInputGenerator(paths).batches("train"))
        found = [x for x in gc.get_objects() if type(x) is numba.core.registry.CPUDispatcher]
        kernels = [x for x in found if not hasattr(x.py_func, "is_helper")]
        print([len(x.signatures) for x in kernels if "input_gen" in x.py_func.__module__])
    """
    assert run_python(code, cwd=tmp_path).stdout.strip() == "[1, 1, 1, 1, 1]"
    intrinsics = re.findall(
        r"llvm\.[\w.]+", (ROOT / "input_gen/engine/jit/lowering.py").read_text()
    )
    assert intrinsics == ["llvm.prefetch.p0"]
