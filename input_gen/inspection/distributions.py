"""Draws the columns of new data beside those that a model was last trained on."""

import math
from typing import Any

import numpy as np

from input_gen.errors import DataError
from input_gen.generator import InputGenerator
from input_gen.inspection.validate import checker_for
from input_gen.lazy import import_extra
from input_gen.training.contract.checks import DataChecks
from input_gen.training.contract.profile import Profile
from input_gen.training.contract.sample import Column

_MOST_COLUMNS = 4
_BARS = 8
_LONGEST_TEXT = 18
_TRAINED = {"color": "0.6", "label": "trained on"}
_NEW = {"color": "tab:red", "label": "new"}


def draw_distributions(generator: InputGenerator, mode: str, n: int, model_dir: str) -> Any:
    """A figure of the `n` columns that have moved most."""
    checker = checker_for(generator, model_dir, DataChecks())
    comparison = checker.compare(checker.sampled(generator, mode, is_tolerant=True)[1])
    if not (checker.contract and (moves := list(comparison.moves.items())[:n])):
        raise DataError(f"{model_dir} has no profile of these columns yet. Its next run makes one.")
    columns = min(len(moves), _MOST_COLUMNS)
    rows = math.ceil(len(moves) / columns)
    figure = import_extra("matplotlib.figure", "show").Figure(
        figsize=(3.4 * columns, 2.5 * rows + 0.4), layout="constrained"
    )
    for number, (name, move) in enumerate(moves, 1):
        axes = figure.add_subplot(rows, columns, number)
        profile = checker.contract.profiles[name]
        column = comparison.sample.columns[name]
        (_draw_numbers if len(profile.edges) > _BARS else _draw_values)(axes, profile, column)
        unknown = f", {move.unknown:.0%} unknown" if move.unknown else ""
        nulls = f"{profile.nulls / profile.rows:.0%} → {column.nulls / column.rows:.0%}"
        title = f"{_shown(name)}\ndrift {move.drift:.2f}{unknown}, nulls {nulls}"
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=8)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _draw_numbers(axes: Any, profile: Profile, column: Column) -> None:
    """The share of the values up to each number."""
    axes.step(profile.edges, profile.up_to, where="post", linewidth=3, **_TRAINED)
    numbers = profile.rest_of(column.values)
    axes.step(numbers, np.arange(1, len(numbers) + 1) / max(len(numbers), 1), where="post", **_NEW)
    spread = np.abs([*profile.edges, *numbers[:: max(len(numbers) // 100, 1)]])
    usual = np.quantile(spread, 0.25)
    if usual and spread.max() > 30 * usual:
        axes.set_xscale("symlog", linthresh=usual)


def _draw_values(axes: Any, profile: Profile, column: Column) -> None:
    """The commonest values of training, and all others as one."""
    places = np.arange(min(len(profile.common), _BARS) + 1)
    both = (profile.common_shares, _TRAINED), (profile.shares_of(column.values), _NEW)
    for side, (shares, style) in enumerate(both):
        own = shares[:_BARS]
        axes.barh(places + 0.4 * side - 0.2, [*own, 1 - sum(own)], 0.4, **style)
    axes.set_yticks(places, [*map(_shown, profile.common[:_BARS]), "others"], parse_math=False)
    axes.invert_yaxis()


def _shown(value: Any) -> str:
    return "".join(filter(str.isprintable, str(value)))[:_LONGEST_TEXT]
