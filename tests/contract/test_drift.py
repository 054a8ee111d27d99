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
from input_gen.contract.comparison import is_clear
from input_gen.contract.profile import Profile
from input_gen.contract.sample import Column, Sample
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

    sample = Sample(columns={}, is_whole=True, examples=len(before), faults=[], partitions=set())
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
        ("token", lambda night: (np.arange(1000) + 1000 * night).astype(str)),
    ],
)
def test_columns_that_move_by_nature_raise_no_alarm(name, make):
    assert moved(name, make(0), make(1)) == (0, 0)
