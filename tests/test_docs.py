"""Runs the examples in the README and the docs, page by page."""

import re
import runpy
import shlex

import gin
import pytest

import input_gen as ig
import input_gen_models  # noqa: F401
from tests.helpers import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "BUILD_NOTES.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, cli):
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    (tmp_path / "page.py").write_text("\n".join(code for kind, code in blocks if kind == "python"))
    runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")
    for kind, code in blocks:
        if kind == "gin":
            gin.parse_config(code)
            gin.clear_config()
        elif kind == "console":
            for line in code.splitlines():
                cli(*shlex.split(line)[1:])
        elif kind in ("json", "csv"):
            (tmp_path / f"specs.{kind}").write_text(code)
            assert ig.load_specs(tmp_path / f"specs.{kind}")

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
