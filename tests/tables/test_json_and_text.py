import gzip

import pytest

import input_gen as ig
from tests.tables.tables import FLOAT, INT, TEXT, columns, ragged, save

LINES = """\
{"day": "2026-03-01", "id": 12345678901234567890, "n": 9007199254740993, "odd": 1, "u": {"age": 3}}

{"day": "2026-03-02", "id": 7, "n": 2, "odd": {"a": []}, "u": null, "tags": [{"k": "a"}, {"k": ""}]}
"""


@pytest.mark.parametrize(
    "keys", [["day", "n", "u/age", "tags.k"], ["day", "id", "u/age", "tags.k"]]
)
def test_json_keeps_dates_and_long_ids_and_ignores_other_keys(keys, tmp_path):
    specs = {"day": TEXT, "id": TEXT, "n": INT, "u/age": INT.replace(default=-1)}
    specs["tags.k"] = ragged("string")
    wanted = {
        "day": ["2026-03-01", "2026-03-02"],
        "id": ["12345678901234567890", "7"],
        "n": [2**53 + 1, 2],
        "u/age": [3, -1],
        "tags.k": [[], ["a", ""]],
    }
    found = columns(save(tmp_path / "part-0", LINES), {key: specs[key] for key in keys})
    assert found == {key: wanted[key] for key in keys}


def test_json_specs_are_inferred(tmp_path):
    text = '{"a": 1, "b": [1.5], "c": {"d": "007"}, "e": true}\n{"a": 2.5, "b": [], "e": false}'
    assert ig.infer_specs(save(tmp_path / "a.jsonl", text)) == {
        "a": FLOAT,
        "b": FLOAT.replace(shape=(None,)),
        "c/d": TEXT.replace(default=b""),
        "e": INT.replace(dtype="bool"),
    }


@pytest.mark.parametrize("other", ["2.5", '"2.5"'])
def test_nan_is_null_whatever_rows_lie_beside_it(other, tmp_path):
    path = save(tmp_path / "a.jsonl", f'{{"x": NaN}}\n{{"x": 1.5}}\n{{"x": {other}}}')
    assert columns(path, {"x": FLOAT.replace(default=-1)}) == {"x": [-1, 1.5, 2.5]}


def test_a_misspelt_json_key_is_not_silently_null(tmp_path, caplog):
    path = save(tmp_path / "a.jsonl", LINES)
    with pytest.raises(ig.DataError, match="line 1: feature 'dya' is null"):
        columns(path, {"dya": TEXT})
    assert columns(path, {"dya": TEXT.replace(default=b"")}) == {"dya": ["", ""]}
    assert "no column 'dya', so it is null there. Did you mean 'day'?" in caplog.text


def test_bad_json_lines_are_named_and_can_be_skipped(tmp_path, caplog):
    lines = ['{"n": 1}', '{"n": 2', "[3]", '{"n": "x"}', '{"n": {"m": 1}}', '{"n": 6.0}']
    path = save(tmp_path / "a.jsonl", "\n".join(lines))
    assert columns(path, {"n": INT}, max_bad_records=4) == {"n": [1, 6]}
    for line, cause in enumerate(["not valid JSON", "no JSON object", "'x'", "single value"], 2):
        assert any(f"line {line}: " in x and cause in x for x in caplog.messages)
    with pytest.raises(ig.DataError, match="holds a JSON array.*one object on each line"):
        columns(save(tmp_path / "b.json", '[\n{"n": 1}\n]'))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_text_gives_every_line_as_it_is(compress, tmp_path):
    lines = ['He said, "no', "", "  two, three, four ", "last"]
    path = save(tmp_path / "a.txt", compress(("\ufeff" + "\r\n".join(lines)).encode()))
    assert columns(path) == columns(path, format="text") == {"text": lines}
    assert sorted(columns(path, mode="train")["text"]) == sorted(lines)
