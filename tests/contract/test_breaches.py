import shutil

import numpy as np
import PIL.Image
import pytest

import input_gen as ig
from input_gen.training.contract.contract import Contract
from input_gen_models import CannedLinearClassifier, CannedLinearRegressor, MLPClassifier
from tests.contract.nights import Spy, day, files_in, reading, saved, train, warnings_in
from tests.helpers import saved_step


@pytest.fixture(scope="module")
def first_day(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    train(root / "run", saved(day(0), root / "day.csv"))
    return root / "run"


@pytest.fixture
def run(first_day, tmp_path):
    shutil.copytree(first_day, tmp_path / "run")
    state = tmp_path / "run/checkpoint"
    state.write_text(state.read_text().replace(f"{first_day}/", ""))
    return tmp_path / "run"


BREACHES = {
    "absent": ({"price": None}, "lacks the column 'price'"),
    "empty": ({"price": np.nan}, "'price' is absent or empty in every row"),
    "blank": ({"zip": ""}, "'zip' is absent or empty in every row"),
    "label": ({"bought": "1"}, "'bought' holds '1', which is not among the classes"),
    "type": ({"items": "many"}, "'items' holds 'many'"),
}


@pytest.mark.parametrize("kind", BREACHES)
def test_a_breach_stops_a_run_and_leaves_its_folder_as_it_was(run, tmp_path, kind):
    changes, message = BREACHES[kind]
    data, before = saved(day(1, **changes), tmp_path / "day.parquet"), files_in(run)
    with pytest.raises(ig.DataError, match=message):
        train(run, data)
    assert files_in(run) == before
    assert [x.key for x in ig.validate(data, against=run).problems] == [*changes]
    if kind != "label":
        with pytest.raises(ig.DataError, match=message):
            list(ig.predict(Spy(), data, model_dir=run))


@pytest.mark.parametrize("name", ["other.csv", "other.jsonl"])
def test_a_file_with_none_of_the_columns_is_not_scored(run, tmp_path, name):
    (tmp_path / name).write_text('{"a": 1}\n' if name.endswith("l") else "a,b\n1,2\n")
    with pytest.raises(ig.DataError, match="lacks the column 'coupon', 'items'"):
        list(ig.predict(Spy(), ig.TableInputGenerator(tmp_path / name), model_dir=run))


def test_one_row_with_a_null_is_scored(run, tmp_path):
    row = saved(day(1, 1, price=np.nan, bought=None), tmp_path / "one.csv", label_keys=None)
    assert len(list(ig.predict(Spy(), row, model_dir=run))) == 1


def test_a_column_is_not_called_empty_for_what_a_sample_has_missed(run, tmp_path):
    table = day(1, 210_000)
    table.loc[:209_998, "price"] = np.nan
    train(run, saved(table, tmp_path / "day.parquet", batch_size=105_000))
    assert saved_step(run) == 5


def test_data_checks_allow_what_is_meant(run, tmp_path, caplog):
    checks = ig.DataChecks(allow_missing=["price"], new_classes=["later"])
    table = day(1, price=None)
    table.loc[0, "bought"] = "later"
    spy = train(run, saved(table, tmp_path / "1.csv"), checks=checks)
    assert spy.dtypes["price"] == "float64" and b"later" in spy.labels
    train(run, saved(day(2), tmp_path / "2.csv"))
    assert not warnings_in(caplog)
    with pytest.raises(ig.SpecError, match="Did you mean 'price'"):
        train(run, saved(day(3), tmp_path / "3.csv"), checks=ig.DataChecks(allow_missing="prize"))


def test_a_breach_that_the_sample_misses_stops_the_run_where_it_is_met(run, tmp_path):
    table = day(1, 210_000)
    table.loc[209_999, "bought"] = "maybe"
    data = saved(table, tmp_path / "day.parquet", batch_size=105_000)
    with pytest.raises(ig.DataError, match=r"row 209999: The label 'bought' is 'maybe'"):
        train(run, data)
    (problem,) = ig.validate(data, against=run).problems
    assert (problem.kind, problem.count) == ("label", 1)


def test_a_file_that_lacks_a_column_among_others_that_have_it_is_refused(run, tmp_path):
    saved(day(1), tmp_path / "days/1.parquet")
    saved(day(2, price=None), tmp_path / "days/2.parquet")
    with pytest.raises(ig.DataError, match=r"2\.parquet lacks the column 'price'"):
        train(run, reading(tmp_path / "days"))


def test_a_new_column_is_named_once_and_not_read(run, tmp_path, caplog):
    spy = train(run, saved(day(1, refund=1), tmp_path / "1.csv"))
    assert "refund" not in spy.dtypes and "new column 'refund'" in warnings_in(caplog)[0]
    train(run, saved(day(2, refund=1), tmp_path / "2.csv"))
    assert not warnings_in(caplog)


def test_settings_that_contradict_the_contract_are_obeyed_or_refused(run, tmp_path):
    options = {"exclude": ["items"], "dtypes": {"refund": "int64", "price": "float32"}}
    spy = train(run, saved(day(1, refund=1), tmp_path / "1.csv", **options))
    assert "items" not in spy.dtypes
    assert (spy.dtypes["refund"], spy.dtypes["price"]) == ("int64", "float32")
    assert train(run, saved(day(2, refund=1), tmp_path / "2.csv")).dtypes == spy.dtypes

    specs = {"items": ig.FeatureSpec((), "int64")}
    assert [*train(run, saved(day(3), tmp_path / "3.csv", feature_spec=specs)).dtypes] == ["items"]
    with pytest.raises(ig.SpecError, match="was trained to predict 'bought'"):
        train(run, saved(day(4), tmp_path / "4.csv", label_keys="items"))


def test_spellings_of_a_label_are_one_class(run, tmp_path):
    spelt = np.resize(["Yes", "NO.", " yes", "no\t", "y es. "], 1500)
    spy = train(run, saved(day(1, bought=spelt), tmp_path / "day.parquet", shuffle=False))
    assert spy.labels == [b"yes", b"no", b"yes", b"no", b"yes"] * 300


def test_the_first_data_may_tell_two_spellings_apart_but_not_by_blanks(tmp_path):
    letters = np.resize(["a", "A", "b", "b", "b\t"], 100)
    spy = train(tmp_path, ig.ArrayInputGenerator({"x": np.ones(100)}, letters, num_epochs=1))
    assert sorted(spy.labels) == [b"A"] * 20 + [b"a"] * 20 + [b"b"] * 60


def test_the_classes_come_from_all_rows(tmp_path):
    table = day(0, 210_000)
    table.loc[209_999, "bought"] = "later"
    train(tmp_path / "run", saved(table, tmp_path / "day.parquet", batch_size=105_000))
    assert Contract.load(str(tmp_path / "run")).classes["bought"].values == ("later", "no", "yes")


def numbered(labels):
    features = {"x": np.arange(len(labels), dtype=np.float32) % 7}
    return ig.ArrayInputGenerator(features, np.array(labels), num_epochs=1, batch_size=100)


def test_a_label_whose_coding_has_changed_is_refused(tmp_path):
    train(tmp_path, numbered([0, 1] * 50))
    with pytest.raises(ig.DataError, match="holds 2, which is not among the classes"):
        train(tmp_path, numbered([1, 2] * 50))


@pytest.mark.parametrize(
    ("model", "first", "later"),
    [
        (Spy, [0] * 100, [0, 1] * 50),
        (Spy, np.random.default_rng(0).poisson(2, 300), [40] * 100),
        (lambda: MLPClassifier(feature_spec=None, label_spec=None), [0, 1] * 50, [9] * 100),
        (CannedLinearRegressor, [1, 2] * 50, [3.5] * 100),
    ],
    ids=["one class", "counts", "declared", "regression"],
)
def test_labels_that_were_only_not_seen_yet_are_not_refused(tmp_path, model, first, later):
    for labels in (first, later):
        step = saved_step(tmp_path)
        ig.train_eval(model(), numbered(labels), model_dir=tmp_path)
        assert saved_step(tmp_path) > step


def test_a_filter_may_drop_the_rows_of_another_label(tmp_path):
    train(tmp_path, numbered([0, 1] * 50))
    data = numbered([-1, 0, 1] * 50)
    data.transforms = [ig.Filter(lambda _, labels: labels >= 0)]
    assert set(train(tmp_path, data).labels) == {0, 1}


def coloured(folder, names):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(4):
            PIL.Image.new("RGB", (4, 4), name).save(folder / name / f"{number}.png")
    specs = {"image": ig.FeatureSpec((4, 4, 3), "uint8")}
    return ig.ImageFolderInputGenerator(folder, feature_spec=specs, num_epochs=1, shuffle=False)


def as_records(folder, names):
    rows = [{"x": 1.0, "label": number} for number in range(len(names)) for _ in range(4)]
    ig.write_records(rows, folder / "part", class_names={"label": names})
    return ig.FilePatternInputGenerator(folder, label_keys="label", num_epochs=1, shuffle=False)


@pytest.mark.parametrize("make", [coloured, as_records])
def test_class_numbers_are_the_folders(tmp_path, make):
    some = make(tmp_path / "some", ["green", "red"])
    spy = train(tmp_path / "run", make(tmp_path / "all", ["blue", "green", "red"]), some)
    assert spy.labels == [0] * 4 + ([1] * 4 + [2] * 4) * 2
    assert train(tmp_path / "run", some).labels == [1] * 4 + [2] * 4
    with pytest.raises(ig.DataError, match="holds 'black', which is not among the classes"):
        train(tmp_path / "run", make(tmp_path / "new", ["black", "red"]))


def test_evaluation_is_read_by_the_types_of_training_and_fractions_are_scored(tmp_path):
    model = CannedLinearClassifier(feature_spec=None, label_spec=None, num_classes=2)
    kept = dict.fromkeys(["order", "placed", "coupon", "zip"]) | {"bought": [0, 1] * 30}
    first = saved(day(0, 60, code=["1", "2", "X"] * 20, **kept), tmp_path / "first.csv")
    held_out = saved(day(1, 60, code=["1", "2"] * 30, **kept), tmp_path / "held_out.csv")
    results = ig.train_eval(model, first, held_out, model_dir=tmp_path / "run")
    assert results["eval"]["examples"] == 60

    (tmp_path / "new.csv").write_text("price,items,code\n3.5,2,1\n3.5,2.5,1\n3.5,3,1\n")
    new = ig.TableInputGenerator(tmp_path / "new.csv")
    found = list(ig.predict(model, new, model_dir=tmp_path / "run", passthrough=["code"]))
    low, middle, high = (each["logits"][0] for each in found)
    assert low != high and middle == pytest.approx((low + high) / 2, abs=1e-6)


def test_arrays_and_python_code_are_held_to_the_contract_too(tmp_path):
    def rows(**changes):
        columns = day(0, 200, placed=None, coupon=None, **changes).to_dict("records")
        return ig.GeneratorInputGenerator(lambda: iter(columns), label_keys="bought", num_epochs=1)

    train(tmp_path, rows())
    with pytest.raises(ig.DataError, match="lacks the column 'price'"):
        train(tmp_path, rows(price=None))
    frame = day(1, 200, placed=None, coupon=None, price=np.arange(200), extra=1)
    spy = train(tmp_path, ig.ArrayInputGenerator(frame, label_keys="bought", num_epochs=1))
    assert spy.dtypes["price"].startswith("float") and "extra" not in spy.dtypes
    empty = frame.assign(price=np.nan)
    with pytest.raises(ig.DataError, match="'price' is absent or empty"):
        train(tmp_path, ig.ArrayInputGenerator(empty, label_keys="bought", num_epochs=1))


def test_code_that_drains_a_queue_loses_no_more_than_it_did(tmp_path):
    queue = iter(range(1000))
    data = ig.GeneratorInputGenerator(lambda: (({"x": x}, x) for x in queue), num_epochs=1)
    assert len(train(tmp_path, data).labels) > 980


def test_rows_to_score_may_lack_a_partitions_day_but_not_its_country(tmp_path):
    saved(day(0), tmp_path / "lake/country=DE/day=1/a.csv")
    train(tmp_path / "run", reading(tmp_path / "lake"))

    def scores(**columns):
        data = saved(day(1, 50, **columns), tmp_path / "new.csv")
        checks = ig.DataChecks(max_drift=0.5)  # The absent day is no drift either.
        return list(ig.predict(Spy(), data, model_dir=tmp_path / "run", checks=checks))

    assert len(scores(country="DE")) == 50
    with pytest.raises(ig.DataError, match="lacks the column 'country'"):
        scores()
