import ast

from tests.helpers import ROOT

LAYERS = [
    *("extras", "specs", "records", "pipeline", "sources", "generator", "registry", "backends"),
    *("training", "inspection", "testing", "cli"),
]


def imports():
    for path in (ROOT / "input_gen").rglob("*.py"):
        place = path.relative_to(ROOT / "input_gen").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((place, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield place, node.module


def test_imports_point_one_way():
    for place, module in imports():
        assert not module.startswith("input_gen_models"), place
        if module.startswith("input_gen.") and place != ("__init__",):
            assert LAYERS.index(module.split(".")[1]) <= LAYERS.index(place[0]), (place, module)


def test_only_the_bridge_imports_private_tensorflow_modules():
    private = {
        place[:2]
        for place, module in imports()
        if module.startswith(("tensorflow.", "tensorflow_estimator"))
    }
    assert private == {("training", "bridge")}
