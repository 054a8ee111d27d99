"""What each release offered still works, and what it wrote still opens.

`scripts/freeze_release.py` made each folder in `releases/`, with that release's own code.
"""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from scripts.freeze_release import EXAMPLES, LARGE_RECORDS, SPECS, large_file
from scripts.surface import surface
from tests.helpers import ROOT, batches, ids, saved_step

RELEASES = sorted((ROOT / "tests" / "releases").iterdir())
# In a folder that holds one set of data, the new default does what the old one did.
CHANGED_DEFAULTS = {("data_start_step", "0"): "None"}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def broken_parameters(old, new):
    """How a call that fits the old parameters could fail, or mean something else, with the new."""
    by_name = {name: (index, kind, default) for index, (name, kind, default) in enumerate(new)}
    for index, (name, kind, default) in enumerate(old):
        default = CHANGED_DEFAULTS.get((name, default), default)
        if name not in by_name:
            yield f"{name} is gone"
        elif kind.startswith("POSITIONAL") and by_name[name][:2] != (index, kind):
            yield f"{name} has moved"
        elif default not in (None, by_name[name][2]):
            yield f"{name} has another default"
    for name in by_name.keys() - {name for name, _, _ in old}:
        if by_name[name][2] is None and not by_name[name][1].startswith("VAR"):
            yield f"{name} is new and required"


def test_names_signatures_gin_names_registry_names_and_flags_stay(release):
    old, new = json.loads((release / "surface.json").read_text()), surface()
    for table in ("names", "gin"):
        for name, parameters in old[table].items():
            assert not list(broken_parameters(parameters, new[table][name])), name
    for table in ("bases", "results"):
        for name, members in old[table].items():
            assert set(members) <= set(new[table][name]), name
    for command, own in old["flags"].items():
        assert {name: new["flags"][command].get(name) for name in own} == own
    assert old["registry"].items() <= new["registry"].items()
    assert set(old["presets"]) <= set(new["presets"])


def test_the_comparison_of_signatures_finds_each_kind_of_break():
    a, b = (["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"])
    assert not list(broken_parameters([a, b], [a, b, ["c", "KEYWORD_ONLY", "2"]]))
    for new in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, ["c", "KEYWORD_ONLY", None]]):
        assert list(broken_parameters([a, b], new))


def test_records_open_by_their_manifest(release):
    generator = ig.FilePatternInputGenerator("records/train-*", batch_size=1)
    assert generator.num_examples("eval") == len(EXAMPLES)
    for batch, wanted in zip(batches(generator), EXAMPLES, strict=True):
        for key in ("id", "point", "image"):
            np.testing.assert_array_equal(batch[key][0], wanted[key])
        assert [word.decode() for word in batch["text"]["words"][0]] == wanted["text"]["words"]
        assert batch["steps"][0, : batch["steps_shape"][0, 0]].tolist() == wanted["steps"]


def test_a_spec_file_opens(release):
    assert ig.load_specs("specs.json") == SPECS


def test_saved_counts_are_used(release, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(release / "user_cache"))
    (path,) = release.glob("user_cache/input-gen/counts/*")
    before = path.stat().st_mtime_ns
    generator = large_file(0)
    with tf.io.gfile.GFile(generator.file_patterns, "rb") as file:
        data = file.read()
    tf.io.gfile.remove(generator.file_patterns)
    with tf.io.gfile.GFile(generator.file_patterns, "wb") as file:
        file.write(data[:-4] + bytes(4))  # Counting again would meet this damage.
    assert generator.num_examples("eval") == LARGE_RECORDS
    assert path.stat().st_mtime_ns == before


def test_a_disk_cache_is_used(release):
    assert ids(large_file(100)) == list(range(100, 100 + LARGE_RECORDS))
    assert ids(large_file(100, cache="cache")) == list(range(LARGE_RECORDS))


def outputs_in(path):
    return [json.loads(line)["outputs"] for line in path.read_text().splitlines()]


def test_an_export_serves_and_a_finished_run_gives_the_same_again(release, cli):
    wanted = outputs_in(release / "predictions.jsonl")
    cli("predict", "--model_dir=finished", "--output=again.jsonl")
    np.testing.assert_allclose(outputs_in(release / "again.jsonl"), wanted, rtol=1e-5)

    cli("export", "--model_dir=finished", "--export_dir=again")
    paths = sorted(map(str, release.glob("records/train-*")))
    records = tf.constant(list(tf.data.TFRecordDataset(paths).as_numpy_iterator()))
    for folder in ("export", "again"):
        loaded = tf.saved_model.load(folder)
        found = loaded.signatures["serving_default"](examples=records)["outputs"]
        np.testing.assert_allclose(found, wanted, rtol=1e-5)

    metrics = json.loads((release / "finished/metrics.json").read_text())["eval"]
    cli("train", "--model_dir=finished")
    again = json.loads((release / "finished/metrics.json").read_text())["eval"]
    assert again == pytest.approx(metrics, rel=1e-5)


def test_a_run_goes_on_from_its_middle_and_is_warned_once_of_another_order(release, cli):
    first = cli("train", "--model_dir=mid_run", "--gin_param=train_eval.max_steps=7")
    assert "goes on at step 6, after 6 steps of this data" in first.err
    assert first.err.count("Warning") == 1 and "the order version changed" in first.err
    before, after = (tf.train.load_checkpoint(f"mid_run/model.ckpt-{step}") for step in (6, 7))
    for name in (x for x in before.get_variable_to_shape_map() if x.endswith("kernel")):
        assert 0 < np.abs(after.get_tensor(name) - before.get_tensor(name)).max() < 0.2

    assert (
        "Warning"
        not in cli("train", "--model_dir=mid_run", "--gin_param=train_eval.max_steps=None").err
    )
    assert saved_step("mid_run") == saved_step("finished")
