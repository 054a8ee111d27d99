import ast
import graphlib

import pytest

from tests.helpers import ROOT, run_python

LAYERS = """
    base jit workers specs images order runtime columns engine formats sources transforms stages
    pipeline generator registry backends contract training inspection testing cli
""".split()  # noqa: SIM905


def imports():
    for path in (ROOT / "input_gen").rglob("*.py"):
        place = path.relative_to(ROOT / "input_gen").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((place, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((place, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_one_way():
    for place, module in imports():
        assert not module.startswith("input_gen_models"), place
        if module.startswith("input_gen.") and place != ("__init__",):
            assert LAYERS.index(module.split(".")[1]) <= LAYERS.index(place[0]), (place, module)


def test_only_the_bridge_imports_private_tensorflow_modules():
    private = {
        place[0]
        for place, module in imports()
        if module.startswith(("tensorflow.", "tensorflow_estimator"))
    }
    assert private == {"compat"}


def test_no_modules_import_each_other_in_a_circle():
    sorter = graphlib.TopologicalSorter()
    for place, name in imports():
        sorter.add(".".join(("input_gen", *place)), name, name.rpartition(".")[0])
    assert "input_gen.tf.dataset" in list(sorter.static_order())


@pytest.mark.slow
def test_the_plans_tests_pass_without_tensorflow():
    code = """if 1:
        import sys, pytest
        sys.modules["tensorflow"] = None
        sys.exit(pytest.main(["--noconftest", "-p", "no:cacheprovider", "tests/order"]))
    """
    assert " passed" in run_python(code, cwd=ROOT).stdout


def test_only_one_file_reads_gins_private_tables():
    paths = (ROOT / "input_gen").rglob("*.py")
    assert [x.name for x in paths if "gin.config._" in x.read_text("utf-8")] == ["gin_tables.py"]
