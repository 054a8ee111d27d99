"""The tables on which the table model's quality is measured. Each has the label `y`."""

import pathlib
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn import datasets

from input_gen_models import census_folder

Table = tuple[pd.DataFrame, bool]
"""The rows, and whether the label is a class."""


def tables() -> dict[str, Callable[[], Table]]:
    def of_arrays(arrays: tuple[np.ndarray, np.ndarray], has_classes: bool) -> Table:
        return pd.DataFrame(arrays[0]).add_prefix("x").assign(y=arrays[1]), has_classes

    def bundled(name: str, has_classes: bool = True) -> Callable[[], Table]:
        return lambda: of_arrays(getattr(datasets, f"load_{name}")(return_X_y=True), has_classes)

    def made(name: str, has_classes: bool, *sizes: int, **options: float) -> Callable[[], Table]:
        make = getattr(datasets, f"make_{name}")
        return lambda: of_arrays(make(*sizes, random_state=0, **options), has_classes)

    return {
        "census: salary": lambda: (_census("salary"), True),
        "census: occupation": lambda: (_census("occupation"), True),
        "census: age": lambda: (_census("age"), False),
        "breast cancer": bundled("breast_cancer"),
        "wine": bundled("wine"),
        "iris": bundled("iris"),
        "digits": bundled("digits"),
        "diabetes": bundled("diabetes", False),
        "made up: 1,000 rows": made("classification", True, 1000, 20, flip_y=0.2),
        "made up: clusters": made("classification", True, 8000, 40, n_informative=8),
        "made up: a sphere": made("hastie_10_2", True, 8000),
        "made up: rules among noise": _rules,
        "made up: ids and nulls": _ids_and_nulls,
        "made up: Friedman": made("friedman1", False, 5000, noise=1),
        "made up: 100 linear": made("regression", False, 1500, 100, noise=30),
        "made up: prices": _prices,
        "made up: mistyped sizes": mistyped_sizes,
    }


def _census(label: str) -> pd.DataFrame:
    table = pd.read_csv(pathlib.Path(census_folder(), "adult.data.gz"), skipinitialspace=True)
    return table[table.occupation != "Armed-Forces"].rename(columns={label: "y"})


def _with_classes(random: np.random.Generator, table: pd.DataFrame, logits: np.ndarray) -> Table:
    return table.assign(y=(random.logistic(size=len(table)) < logits).astype(int)), True


def _rules() -> Table:
    """What trees are best at."""
    random = np.random.default_rng(0)
    x = random.random((30, 6000))
    logits = (
        3 * ((x[0] > 0.3) & (x[1] < 0.6)) - 3 * ((x[2] > 0.5) ^ (x[3] > 0.4)) + 2 * (x[4] > 0.8)
    )
    return _with_classes(random, pd.DataFrame(x.T).add_prefix("x"), logits)


def _ids_and_nulls() -> Table:
    random, rows = np.random.default_rng(0), 40_000
    users, items = random.zipf(1.3, rows) % 3000, random.integers(0, 200, rows)
    amount, is_null = random.lognormal(3, 2, rows), random.random(rows) < 0.3
    logits = random.normal(size=3000)[users] + random.normal(size=200)[items] - 1
    logits += np.where(is_null, 1, np.log(amount) / 2 - 1.5)
    columns = {
        "user": [f"u{each}" for each in users],
        "item": [f"i{each}" for each in items],
        "amount": np.where(is_null, np.nan, amount),
        "order": [f"{each:x}" for each in random.integers(2**40, size=rows)],
    }
    return _with_classes(random, pd.DataFrame(columns), logits)


def _prices() -> Table:
    random, rows = np.random.default_rng(0), 10_000
    area, town = random.lognormal(4.4, 0.4, rows), random.integers(0, 40, rows)
    built = random.integers(1900, 2025, rows)
    rate = random.lognormal(8, 0.5, 40)[town] * (1 + np.abs(built - 1970) / 150)
    columns = {"area": area, "town": [f"t{each}" for each in town], "built": built}
    return pd.DataFrame(columns).assign(y=area * rate * random.lognormal(0, 0.1, rows)), False


def mistyped_sizes() -> Table:
    """Skewed prices of gems. One measure in 300 is 0, or ten times too large."""
    random, rows = np.random.default_rng(1), 2100
    weight, grade = random.lognormal(-0.4, 0.55, rows), random.integers(0, 8, rows)
    sizes = {name: weight ** (1 / 3) * 6 * random.lognormal(0, 0.01, rows) for name in "abc"}
    for name, own in sizes.items():
        sizes[name] = np.where(random.random(rows) < 0.003, random.choice([0, 10], rows) * own, own)
    price = 4000 * weight**1.8 * 1.12**grade * random.lognormal(0, 0.08, rows)
    columns = {"carat": weight, "cl": [f"c{each}" for each in grade], **sizes}
    return pd.DataFrame(columns).assign(y=np.minimum(price, 19_000)), False
