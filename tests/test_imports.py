import ast
import graphlib
import re

import pytest

import input_gen as ig
from tests.helpers import ROOT, run_python

LAYERS = """
    errors modes startup_lines lazy arguments gin_tables io specs order engine transforms formats
    tf binding gin_bindings opening batches generator registry compat training inspection modeling
    testing cli
""".split()  # noqa: SIM905
USES_TENSORFLOW = {
    "its adapter and training": """
        tf/ training/ compat/ modeling/ lazy.py generator.py batches.py opening.py
    """,
    "what trains, or times tf.data": "cli/ testing/models.py inspection/profile.py",
    "users' own TensorFlow functions": """
        transforms/each.py transforms/filter.py transforms/functions.py transforms/in_graph.py
        engine/mixing/member_stacks.py formats/mixture/generator.py inspection/batches.py
    """,
    "users' own tensors and dtypes, once it is loaded": "specs/casting.py specs/dtypes.py",
    "TFDS": "formats/tfds/ formats/records/decoder.py",
    "its filesystems": """
        io/filesystems.py io/stores/connections.py formats/files/compression.py
        formats/files/stored_files.py
    """,
    "the public names": "__init__.py",
}


def modules(folder="input_gen"):
    for path in (ROOT / folder).rglob("*.py"):
        yield path.relative_to(ROOT / folder), ast.parse(path.read_text(encoding="utf-8"))


def imports(folder="input_gen"):
    """Each that runs, with the place of the module that has it."""
    for path, tree in modules(folder):
        place = path.with_suffix("").parts
        tree.body = [x for x in tree.body if not ast.unparse(x).startswith("if TYPE_CHECKING")]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((place, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((place, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_one_way():
    for place, module in imports():
        assert not module.startswith("input_gen_models"), place
        if not module.startswith("input_gen.") or place == ("__init__",):
            continue
        layer = module.split(".")[1]
        # A format's generator stands on the base class, and a Join reads a generator.
        reads_a_generator = place[-1] in ("generator", "join", "side_table")
        highest = "registry" if reads_a_generator and len(place) > 1 else place[0]
        assert layer == "tf" or LAYERS.index(layer) <= LAYERS.index(highest), (place, module)


def test_tensorflow_is_used_only_where_it_must_be():
    allowed = tuple(" ".join(USES_TENSORFLOW.values()).split())
    users = {
        "/".join(place) + ".py"
        for place, module in imports()
        if module.startswith(("tensorflow", "input_gen.tf.")) or module == "input_gen.lazy.tf"
    }
    assert [path for path in users if not path.startswith(allowed)] == []


@pytest.mark.parametrize("folder", ["models", "examples"])
def test_models_and_examples_use_only_public_names(folder):
    public = {f"input_gen.{name}" for name in ig.__all__}
    public |= {f"input_gen.modeling.{name}" for name in ig.modeling.__all__}
    used = {module for _, module in imports(folder) if module.startswith("input_gen.")}
    for _, tree in modules(folder):
        names = (ast.unparse(x) for x in ast.walk(tree) if isinstance(x, ast.Attribute))
        for name in names:
            if re.fullmatch(r"ig\.\w+", name):
                used.add(f"input_gen.{name[3:]}")
            if re.fullmatch(r"modeling\.\w+", name):
                used.add(f"input_gen.{name}")
    assert used and used <= public


def test_few_expressions_are_conditional():
    nodes = [node for _, tree in modules() for node in ast.walk(tree)]
    lines = sum(tree.body[-1].end_lineno for _, tree in modules())
    assert sum(isinstance(node, ast.IfExp | ast.NamedExpr) for node in nodes) < 0.02 * lines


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


@pytest.mark.slow
def test_no_backend_or_built_in_transform_loads_tensorflow(tmp_path):
    code = """if 1:
        import pathlib, sys
        from benchmarks import features

        folder = pathlib.Path(sys.argv[1])
        features.write(400, folder)
        for name, make in features.generators(400, folder).items():
            if name not in ("Filter", "Map", "FlatMap"):  # Their functions are TensorFlow's.
                for mode in ("train", "eval"):
                    next(make().batches(mode))
                print(name, "tensorflow" in sys.modules)
    """
    lines = run_python(code, tmp_path, cwd=ROOT).stdout.splitlines()
    assert len(lines) > 20 and [line for line in lines if line.endswith("True")] == []


def test_only_one_file_reads_gins_private_tables():
    paths = (ROOT / "input_gen").rglob("*.py")
    assert [x.name for x in paths if "gin.config._" in x.read_text("utf-8")] == ["gin_tables.py"]
