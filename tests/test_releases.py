"""What each release offered still works, unless the changelog says so, and what it wrote opens.

`scripts/freeze_release.py` made each folder in `releases/`, with that release's own code.
"""

import csv
import json
import re
import shutil

import deltalake
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen_models import TableModel
from scripts.freeze_release import EXAMPLES, FOLDER, SPECS, TABLE_MID_RUN, TABLE_STEPS_A_DAY, prices
from scripts.surface import surface
from tests.helpers import ID_SPEC, ROOT, batches, example, ids, reading, saved_step, write

RELEASES = sorted((ROOT / "tests" / "releases").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    copy = shutil.copytree(request.param, tmp_path / request.param.name)
    monkeypatch.chdir(copy)
    return copy


def only(*names):
    folders = [each for each in RELEASES if each.name in names]
    return pytest.mark.parametrize("release", folders, indirect=True, ids=lambda each: each.name)


with_tables = only(*(each.name for each in RELEASES if (each / "table").exists()))


def broken_parameters(old, new):
    """Those by which a call that fits the old could fail, or mean something else, with the new."""
    by_name = {name: (index, kind, default) for index, (name, kind, default) in enumerate(new)}
    for index, (name, kind, default) in enumerate(old):
        if (
            name not in by_name
            or (kind.startswith("POSITIONAL") and by_name[name][:2] != (index, kind))
            or default not in (None, by_name[name][2])
        ):
            yield name
    for name in by_name.keys() - {name for name, _, _ in old}:
        if by_name[name][2] is None and not by_name[name][1].startswith("VAR"):
            yield name


def breaks(old, new):
    """For each, the names that a line of the changelog must have."""
    for table in ("names", "gin", "bases", "results", "flags"):
        for full_name, members in old[table].items():
            name, now = full_name.rpartition(".")[2], new[table].get(full_name)
            if now is None:
                yield (name,)
            elif table == "flags":
                yield from ((name, key) for key in members if now.get(key) != members[key])
            elif table in ("names", "gin"):
                yield from ((name, each) for each in broken_parameters(members, now))
            else:
                yield from ((name, each) for each in members if each not in now)
    yield from ((name,) for name, _ in old["registry"].items() - new["registry"].items())
    yield from ((name,) for name in set(old["presets"]) - set(new["presets"]))


def unannounced(found, changelog, release):
    """Those that no upgrade step after a release names, in backticks."""
    later = re.split(rf"(?m)^## {re.escape(release)}\b", changelog)[0]
    sections = re.findall(r"(?ms)^### Upgrading\n(.*?)(?=^#|\Z)", later)
    steps = [step for section in sections for step in re.split(r"(?m)^- ", section)]
    code = [" ".join(re.findall(r"`([^`]*)`", step)) for step in steps]

    def is_named(names):
        return any(all(re.search(rf"\b{re.escape(x)}\b", each) for x in names) for each in code)

    return sorted({names for names in found if not is_named(names)})


def test_names_signatures_gin_names_and_flags_stay_unless_the_changelog_says_so(release):
    found = breaks(json.loads((release / "surface.json").read_text()), surface())
    assert not unannounced(found, (ROOT / "CHANGELOG.md").read_text("utf-8"), release.name)


def test_the_comparison_of_signatures_finds_each_kind_of_break():
    a, b = (["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"])
    assert not list(broken_parameters([a, b], [a, b, ["c", "KEYWORD_ONLY", "2"]]))
    for new in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, ["c", "KEYWORD_ONLY", None]]):
        assert list(broken_parameters([a, b], new))


def test_only_an_upgrade_step_of_a_later_release_allows_a_break():
    old, new = (json.loads((RELEASES[-1] / "surface.json").read_text()) for _ in range(2))
    del new["names"]["input_gen.show"], new["flags"]["predict"]["output"], new["registry"]["tfds"]
    found = list(breaks(old, new))
    assert sorted(found) == [("predict", "output"), ("show",), ("tfds",)]
    changelog = (
        "## 9.0\n- `show` is quicker.\n### Upgrading\n- `predict` is new.\n- So is `--output`.\n"
        "- `tfds` is gone.\n## 8.0\n### Upgrading\n- `show` is gone.\n- `predict --output` too.\n"
    )
    assert unannounced(found, changelog, "8.0") == [("predict", "output"), ("show",)]
    assert unannounced(found, changelog, "7.0") == []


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


@only("0.1")
def test_a_disk_cache_of_an_old_version_is_filled_anew(release):
    """That release filled it from a file of this name and size, whose ids count from 0."""
    records = (example(id=n, filler=bytes(2**20)) for n in range(100, 105))
    generator = reading(write("ram://release/large", records), feature_spec=ID_SPEC, cache="cache")
    assert ids(generator) == list(range(100, 105))
    assert 4 in {json.loads(x.read_text())["version"] for x in release.glob("cache/*/index.json")}


def outputs_in(path, key="outputs"):
    return [json.loads(line)[key] for line in path.read_text().splitlines()]


@pytest.mark.by_version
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
    assert f"global_step {metrics['global_step']}" in cli("eval", "--model_dir=finished").out
    cli("train", "--model_dir=finished")
    again = json.loads((release / "finished/metrics.json").read_text())["eval"]
    assert again == pytest.approx(metrics, rel=1e-5)


@pytest.mark.slow
@only("0.1")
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


ONE_EVALUATION = "--gin_param=train_eval.eval_every_steps=1000"


def variables(folder):
    return {
        name: tf.train.load_variable(folder, name) for name, _ in tf.train.list_variables(folder)
    }


@pytest.mark.slow
@only("0.2")
@pytest.mark.parametrize("within", [".", "table"])
def test_a_run_goes_on_from_its_middle_in_the_new_order_with_one_warning(release, cli, within):
    run = f"{within}/mid_run"
    to_the_end = [f"--gin_param=train_eval.max_steps={saved_step(f'{within}/finished')}"]
    to_the_end.append(ONE_EVALUATION)
    before, wanted = variables(run), variables(f"{within}/finished")
    said = cli("train", f"--model_dir={run}", *to_the_end).err
    assert said.count("Warning") == 1 and "the order version changed from 2 to 3" in said
    found = variables(run)
    assert found.keys() == wanted.keys() and found["global_step"] == wanted["global_step"]

    def distance(weights):
        own = (name for name in wanted if name.endswith("kernel"))
        return sum(np.square(weights[name] - wanted[name]).sum() for name in own)

    assert distance(found) < distance(before) / 2
    if within == "table":
        assert f"after {TABLE_MID_RUN - TABLE_STEPS_A_DAY} steps of this data" in said
        assert "The positive labels are 'yes'" in said and "Analyzing" not in said


@pytest.mark.slow
@pytest.mark.by_version
@with_tables
def test_a_table_model_and_its_export_score_the_same(release, cli):
    for which in ("best", "latest"):
        cli("predict", "--model_dir=table/finished", f"--checkpoint={which}", "--output=a.jsonl")
        wanted = outputs_in(release / f"table/{which}.jsonl", "logistic")
        np.testing.assert_allclose(outputs_in(release / "a.jsonl", "logistic"), wanted, atol=1e-5)

    def as_request(row):
        tags = [tag.encode() for tag in row["tags"].split("|") if tag]
        texts = {key: row[key].encode() for key in ("user", "fee", "seen")}
        numbers = {key: float(row[key]) for key in ("item", "price") if row[key]}
        return example(**texts, **numbers, **({"tags": tags} if tags else {}))

    with open("table/holdout.csv", encoding="utf-8", newline="") as file:
        requests = tf.constant(list(map(as_request, csv.DictReader(file))))
    cli("export", "--model_dir=table/finished", "--export_dir=again")
    for folder in ("table/export", "again"):
        loaded = tf.saved_model.load(folder)
        found = loaded.signatures["serving_default"](examples=requests)["logistic"]
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.slow
@with_tables
def test_a_table_model_knows_its_days_and_its_best_and_trains_on_a_new_one(release, cli):
    def train(data):
        data = f"--gin_param=DATA='table/{data}'"
        return cli("train", "--model_dir=table/finished", data, ONE_EVALUATION).err

    best = json.loads((release / "table/finished/best.json").read_text())
    said = train("day1.csv")
    assert "No step was trained" in said and f"at step {best['step']}." in said
    # In 0.2 its AUC came from 200 thresholds, and has been measured again.
    exact = json.loads((release / "table/finished/best.json").read_text())["value"]
    assert exact == pytest.approx(best["value"], abs=1e-3)
    assert (exact == best["value"]) == (release.name != "0.2")
    assert "Warning" not in train("holdout.csv")
    assert saved_step("table/finished") == 3 * TABLE_STEPS_A_DAY
    assert json.loads((release / "table/finished/best.json").read_text())["value"] > best["value"]


@pytest.mark.slow
@only("0.2")
def test_a_table_models_folder_gains_its_contract_from_its_analysis(release, cli):
    def train(name, status=0, **changes):
        pd.read_csv("table/holdout.csv", dtype=str).assign(**changes).to_csv(name, index=False)
        flags = ("--model_dir=table/finished", f"--gin_param=DATA='{name}'", ONE_EVALUATION)
        return cli("train", *flags, status=status).err

    assert "'price' is absent or empty" in train("empty.csv", status=1, price=None)
    assert not (release / "table/finished/contract.json").exists()
    said = train("dear.csv", price=lambda table: table.price.astype(float) * 100)
    assert "has drifted from the last that was accepted. Moved most: 'price'" in said
    contract = json.loads((release / "table/finished/contract.json").read_text())
    assert [x["values"] for x in contract["classes"].values()] == [["no", "yes"]]


@pytest.mark.slow
@only("0.3")
@pytest.mark.parametrize("within", [".", "table"])
def test_a_run_goes_on_from_its_middle_to_the_same_weights(release, cli, within):
    steps = f"--gin_param=train_eval.max_steps={saved_step(f'{within}/finished')}"
    assert "Warning" not in cli("train", f"--model_dir={within}/mid_run", steps, ONE_EVALUATION).err
    found, wanted = variables(f"{within}/mid_run"), variables(f"{within}/finished")
    assert found.keys() == wanted.keys()
    for name in (x for x in wanted if x.endswith("kernel")):
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-3)


@pytest.mark.slow
@pytest.mark.by_version
@only("0.3")
@pytest.mark.parametrize(
    ("within", "data"), [("holdout", "day1.parquet"), ("delta", "sales"), ("join", "day1.parquet")]
)
def test_a_regression_keeps_its_scores_its_split_and_its_data(release, cli, within, data):
    run, data = f"--model_dir={within}/finished", f"{within}/{data}"
    wanted = outputs_in(release / within / "predictions.jsonl", "predictions")
    metrics = json.loads((release / within / "finished/metrics.json").read_text())["eval"]
    assert "No step was trained" in cli("train", run).err
    assert json.loads(cli("eval", run, "--json").out)["eval"] == pytest.approx(metrics, rel=1e-4)
    cli("predict", run, data, "--output=again.jsonl")
    np.testing.assert_allclose(
        outputs_in(release / "again.jsonl", "predictions"), wanted, atol=1e-3
    )

    table = (
        deltalake.DeltaTable(data).to_pyarrow_table() if within == "delta" else pq.read_table(data)
    )
    rows = table.drop_columns("price").to_pandas()
    rows = rows.assign(seen=table["seen"].cast("string").to_numpy()) if "seen" in rows else rows
    requests = [
        example(**{k: x.encode() if k == "seen" else x for k, x in row.items() if x == x})
        for row in rows.to_dict("records")
    ]
    cli("export", run, "--export_dir=again")
    for folder in (f"{within}/export", "again"):
        serve = tf.saved_model.load(folder).signatures["serving_default"]
        found = serve(examples=tf.constant(requests))["predictions"]
        np.testing.assert_allclose(found, wanted, atol=1e-3)

    step = saved_step(f"{within}/finished")
    pq.write_table(prices(9).select(table.column_names), "new.parquet")
    said = cli("train", run, "--gin_param=DATA='new.parquet'").err
    assert saved_step(f"{within}/finished") > step and "is like the last" in said


@only("0.3")
def test_a_plain_estimators_table_model_encodes_its_analysis_as_it_did(release):
    """Such a folder holds only checkpoints."""
    analysis = ig.Analysis.load("holdout/finished/analysis.json")
    for path in release.glob("holdout/finished/*.json"):
        path.unlink()
    model = TableModel(analysis=analysis, hidden_units=(4,))
    data = ig.TableInputGenerator(
        "holdout/day1.parquet", label_keys="price", dtypes={"seen": "string"}
    )
    estimator = ig.load_estimator().Estimator(model.model_fn, "holdout/finished")
    found = estimator.predict(data.for_model(model).create_dataset_input_fn("predict"))
    wanted = outputs_in(release / "holdout/predictions.jsonl", "predictions")
    np.testing.assert_allclose([x["predictions"] for x in found], wanted, atol=1e-3)


@pytest.mark.slow
@only("0.3")
def test_a_table_model_that_a_signal_had_stopped_goes_on_with_its_split(release, cli):
    said = cli("train", "--model_dir=holdout/mid_run").err
    assert "goes on at step 100" in said and "Warning" not in said
    found, wanted = (
        json.loads((release / f"holdout/{x}/metrics.json").read_text())["eval"]
        for x in ("mid_run", "finished")
    )
    assert found["label/mean"] == pytest.approx(wanted["label/mean"])
    assert found["rmse"] < 1.25 * wanted["rmse"]
    assert json.loads((release / "holdout/mid_run/holdout.json").read_text())["rule"] == "by values"


@pytest.mark.slow
@only("0.3")
def test_a_folder_knows_its_delta_table_and_not_another_in_its_place(release, cli):
    for path in release.glob("delta/finished/*.json"):
        path.write_text(path.read_text().replace(FOLDER, str(release)))
    assert "No step was trained" in cli("train", "--model_dir=delta/finished").err
    shutil.rmtree("delta/sales")
    for mode in ("error", "append"):
        deltalake.write_deltalake("delta/sales", prices(9).drop_columns("seen"), mode=mode)
    assert "No step was trained" not in cli("train", "--model_dir=delta/finished").err
