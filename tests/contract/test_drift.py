import dataclasses
import gzip
import json
import logging
import pathlib

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import input_gen as ig
from input_gen.training.contract.comparison import is_clear
from input_gen.training.contract.profile import Profile
from input_gen.training.contract.sample import Column, RowSample
from input_gen_models import census_folder
from tests.contract.nights import day, reading, saved, train, warnings_in
from tests.helpers import saved_step

FAULTS = {
    2: ("price", {"price": np.nan}),
    4: ("price", {"price": lambda table: table.price * 100}),
    6: ("bought", {"bought": lambda table: np.where(table.bought == "yes", "1", "0")}),
    8: ("zip", {"zip": lambda table: table.zip.str.lstrip("0")}),
}


def curves(folder):
    found = {}
    for path in sorted(folder.glob("events*")):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_ten_nights_stop_or_name_each_fault_and_nothing_else(tmp_path, caplog):
    steps = {}
    for night in range(10):
        column, changes = FAULTS.get(night, (None, {}))
        date = f"2026-03-{night + 1:02d}"
        saved(day(night, **changes), tmp_path / f"lake/date={date}/part.parquet")
        steps[night] = saved_step(tmp_path / "run")
        try:
            train(tmp_path / "run", reading(tmp_path / "lake", partitions={"date": date}))
            said = warnings_in(caplog)
        except ig.DataError as error:
            assert night in (2, 6)
            said = [str(error)]
        assert [repr(column) in text for text in said] == [True] * (night in FAULTS), night
    assert saved_step(tmp_path / "run") == 8 * 3
    found = curves(tmp_path / "run")
    assert found["drift/price"][steps[4]] > 0.8 > 0.05 > found["drift/price"][steps[3]]
    # Half of the codes begin with a zero.
    assert found["unknown_ids/zip"][steps[8]] == pytest.approx(0.5, abs=0.05)
    assert found["unknown_ids/zip"][steps[7]] == 0


def test_limits_make_drift_a_stop_and_a_stopped_day_is_not_accepted(tmp_path, caplog):
    run = tmp_path / "run"
    train(run, saved(day(0), tmp_path / "0.csv"))
    dearer = saved(day(1, **FAULTS[4][1]), tmp_path / "1.csv")
    with pytest.raises(ig.DataError, match=r"'price' has drifted by 0\.[89].*max_drift=0\.3"):
        train(run, dearer, checks=ig.DataChecks(max_drift=0.3))
    cut = saved(day(2, **FAULTS[8][1]), tmp_path / "2.csv")
    with pytest.raises(ig.DataError, match=r"'zip' .* ids are unknown.*max_unknown=0\.3"):
        train(run, cut, checks=ig.DataChecks(max_unknown=0.3))
    assert not ig.validate(saved(day(3), tmp_path / "3.csv"), against=run).problems

    train(run, dearer, checks=ig.DataChecks(max_drift=0.3, ignore_drift=["price"]))
    caplog.clear()
    with caplog.at_level(logging.INFO, "input_gen"):
        train(run, saved(day(4, **FAULTS[4][1]), tmp_path / "4.csv"))
    assert "is like the last that was accepted" in caplog.text and not warnings_in(caplog)
    assert [x.key for x in ig.validate(reading(tmp_path / "3.csv"), against=run).problems] == [
        "price"
    ]


def test_the_commands_print_and_draw_the_comparison(cli, tmp_path):
    train(tmp_path / "run", saved(day(0), tmp_path / "0.csv"))
    saved(day(1), tmp_path / "good.csv")
    saved(day(1, refund=1, **FAULTS[4][1]), tmp_path / "dear.csv")
    saved(day(1, price=None), tmp_path / "short.csv")
    assert "all good" in cli("validate", "good.csv", "--against=run").out
    out = cli("validate", "dear.csv", "--against=run", status=1).out
    assert out.splitlines()[3].split()[0] == "price" and "New, and not read: refund" in out
    found = json.loads(cli("validate", "dear.csv", "--against=run", "--json", status=1).out)
    assert found["data"]["drift"]["price"] > 0.8
    assert (
        "lacks the column 'price'" in cli("validate", "short.csv", "--model_dir=run", status=1).out
    )

    cli("show", "dear.csv", "--against=run", "--output=both.png")
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")
    old, new = ig.show(reading(tmp_path / "dear.csv"), against=tmp_path / "run").axes[0].lines
    assert np.median(new.get_xdata()) / np.median(old.get_xdata()) == pytest.approx(100, rel=0.2)


@pytest.mark.slow
def test_random_halves_of_the_census_raise_no_false_alarm(tmp_path):
    with gzip.open(pathlib.Path(census_folder(), "adult.data.gz"), "rt") as file:
        people = pd.read_csv(file, skipinitialspace=True)
    options, alarms = {"label_keys": "salary", "batch_size": 20_000}, 0
    for seed in range(100):
        order = np.random.default_rng(seed).permutation(len(people))
        first, second = (people.iloc[half] for half in np.array_split(order, 2))
        if not seed % 20:
            run = tmp_path / f"run-{seed}"
            train(run, saved(first, tmp_path / "first.parquet", **options))
        half = saved(second, tmp_path / "second.parquet", **options)
        alarms += bool(ig.validate(half, against=run).problems)
    assert alarms <= 1


def test_a_sorted_file_is_sampled_from_all_over(tmp_path):
    run, options = tmp_path / "run", {"batch_size": 100_000}
    train(run, saved(day(0, 100_000), tmp_path / "0.csv", **options))
    ordered = saved(day(1, 100_000).sort_values("price"), tmp_path / "1.csv", **options)
    assert max(ig.validate(ordered, against=run, max_examples=10).drift.values()) < 0.05


def moved(name, before, after):
    def column(values):
        values = np.asarray(values)
        values = values.astype(object) if values.dtype.kind == "U" else values
        return Column(ig.FeatureSpec((), "float32"), False, len(values), 0, values)

    sample = RowSample(columns={}, is_whole=True, examples=len(before), faults=[], partitions=set())
    profile = Profile.of(name, column(before), sample)
    stored = Profile(**json.loads(json.dumps(dataclasses.asdict(profile))))
    return stored.move_of(name, column(after))


KINDS = {
    "normal": lambda random, n: random.normal(size=n),
    "counts": lambda random, n: random.poisson(3, n),
    "mostly zero": lambda random, n: random.lognormal(size=n) * (random.random(n) < 0.05),
    "words": lambda random, n: random.zipf(1.3, n).astype(str),
    "many ids": lambda random, n: random.integers(0, 5000, n).astype(str),
}


@given(st.sampled_from(list(KINDS)), st.integers(1, 5000), st.integers(1, 5000), st.integers(0, 99))
def test_two_samples_of_one_distribution_raise_no_alarm(kind, size, other_size, seed):
    random = np.random.default_rng(seed)
    assert not is_clear(moved("x", KINDS[kind](random, size), KINDS[kind](random, other_size)))


@pytest.mark.parametrize("shift", [0.3, 1.0, 3.0])
def test_the_drift_of_numbers_is_their_ks_distance_less_the_noise(shift):
    before, after = np.random.default_rng(0).normal(size=(2, 20_000)) + np.array([[0], [shift]])
    assert 0 < ks_2samp(before, after).statistic - moved("x", before, after).drift < 0.04


def test_a_change_among_the_few_values_that_are_not_zero_is_seen():
    random = np.random.default_rng(0)
    before, after = (KINDS["mostly zero"](random, 5000) for _ in range(2))
    assert is_clear(moved("gain", before, after * 100))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("n", lambda night: np.random.default_rng(0).permutation(1000) + 1000 * night),
        ("t", lambda night: 1.77e9 + 86_400 * (night + np.linspace(0, 1, 1000).round(1))),
        ("d", lambda night: np.full(1000, 20260301 + night)),
        ("d", lambda night: np.full(1000, f"2026-03-0{night + 1}")),
        ("sessionId", lambda night: (np.arange(1000) // 5 + 200 * night).astype(str)),
        ("seen", lambda night: np.int64([0, 1.77e9 + 86_400 * night]).repeat([200, 800])),
        ("d", lambda night: np.full(1000, ["Sunday", "Monday"][night])),
        ("date", lambda night: np.full(1000, f"Mar 0{night + 1}")),
        ("day_index", lambda night: np.full(1000, 700 + night)),
        ("visit_id", lambda night: (np.arange(1000) // 10 + 200 * night).astype(str)),
        ("token", lambda night: (np.arange(1000) + 1000 * night).astype(str)),
    ],
)
def test_columns_that_move_by_nature_raise_no_alarm(name, make):
    assert moved(name, make(0), make(1)) == (0, 0)


def clicks(number, rate, rows=6000):
    bought = np.random.default_rng(number + 99).random(rows) < rate
    return day(number, rows, bought=bought.astype(int))


def test_a_day_without_a_click_is_a_breach_and_one_with_a_tenth_of_them_drift(tmp_path, caplog):
    run = tmp_path / "run"
    train(run, saved(clicks(0, 0.03), tmp_path / "0.csv"))
    train(run, saved(clicks(1, 0.035), tmp_path / "1.csv"))
    assert not warnings_in(caplog)
    for rate in (0, 1):
        with pytest.raises(ig.DataError, match=f"'bought' is {rate} in every row"):
            train(run, none := saved(clicks(2, rate), tmp_path / "2.csv"))
    assert [x.key for x in ig.validate(none, against=run).problems] == ["bought"]
    train(run, saved(clicks(3, 0.0035), tmp_path / "3.csv"))
    assert "Moved most: 'bought' (0.3" in warnings_in(caplog)[0]
    train(run, none, checks=ig.DataChecks(ignore_drift="bought"))


def test_a_rare_one_of_several_classes_is_compared_by_ratio(tmp_path):
    def three(number, rare):
        shares = [0.5, 0.5 - rare, rare]
        labels = np.random.default_rng(number).choice(["a", "b", "c"], 20_000, p=shares)
        return saved(
            day(number, 20_000, bought=labels), tmp_path / f"{number}.csv", batch_size=9999
        )

    train(tmp_path / "run", three(0, 0.003))
    assert not ig.validate(three(1, 0.003), against=tmp_path / "run").problems
    assert ig.validate(three(2, 0.03), against=tmp_path / "run").drift["bought"] > 0.25


@pytest.mark.parametrize(
    "name", ["price_per_item", "cost_per_user", "time", "year", "day", "id", "index", "sold_at"]
)
@pytest.mark.parametrize("is_whole", [False, True])
def test_no_name_hides_amounts_that_grow_a_hundred_times(name, is_whole):
    before, after = np.random.default_rng(0).lognormal(3, 1, (2, 3000))
    if is_whole and name not in ("id", "index"):  # Whole numbers of those names are ids.
        before, after = before.astype(int), after.astype(int)
    assert moved(name, before, after * 100).drift > 0.8


def test_amounts_as_large_as_times_are_compared():
    before, after = np.random.default_rng(0).uniform(1.2e9, 1.3e9, (2, 3000))
    assert moved("price", before, after * 1.4).drift > 0.8


@pytest.mark.parametrize("name", ["city", "user_id", "session_id"])
@pytest.mark.parametrize("kind", [int, str])
def test_many_values_that_collapse_into_one_have_drifted(name, kind):
    before = np.random.default_rng(0).integers(0, 1000, 4000).astype(kind)
    assert moved(name, before, np.full(4000, before[0])).drift > 0.8


def test_whole_numbers_that_get_fractions_are_no_unknown_ids():
    before, after = np.random.default_rng(0).uniform(0, 500, (2, 4000))
    assert not is_clear(moved("amount", before.astype(int), after))


def test_a_date_is_exempt_only_while_it_stays_one():
    assert moved("year", np.full(999, 2026.0), np.full(999, 2027.0)) == (0, 0)
    assert moved("day", np.full(999, 17), np.full(999, 18)) == (0, 0)
    assert moved("weekday", np.full(999, "Mon"), np.full(999, "Tue")) == (0, 0)
    assert is_clear(moved("year", np.full(999, 2026.0), np.full(999, 202600.0)))
    assert is_clear(moved("d", np.full(999, "2026-03-01"), np.full(999, "#VALUE!")))


_random = np.random.default_rng(0)
PARTS = {
    "lengths": [
        [_random.integers(50, size=_random.integers(*own)) for _ in range(2000)]
        for own in ((8, 14), (1, 3))
    ],
    "inner lengths": [
        [[[1] * _random.integers(*own)] * 2 for _ in range(2000)] for own in ((8, 14), (1, 3))
    ],
    "one place": [
        _random.random((2000, 30)) * np.where(np.arange(30) == 7, x, 1) for x in (1, 100)
    ],
    "channels": [_random.random((2000, 12, 12, 3)) + own for own in ([0, 1, 2], [2, 1, 0])],
}


@pytest.mark.parametrize("part", PARTS)
def test_each_part_of_a_value_that_is_no_scalar_is_compared(tmp_path, part):
    def data(values):
        return ig.ArrayInputGenerator(
            {"x": values}, np.arange(len(values)) % 2, num_epochs=1, batch_size=999
        )

    before, after = PARTS[part]
    train(tmp_path, data(before[:1000]))
    assert not ig.validate(data(before[1000:]), against=tmp_path).problems
    assert ig.validate(data(after), against=tmp_path).drift["x"] > 0.7
