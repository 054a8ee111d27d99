"""`Comparison`: what a sample of new data shows beside a contract."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from input_gen.binding import transform_options
from input_gen.errors import DataError, listing
from input_gen.generator import InputGenerator
from input_gen.modes import TRAIN
from input_gen.specs.classes import Classes
from input_gen.training.contract import labels
from input_gen.training.contract.checks import DataChecks
from input_gen.training.contract.contract import Contract
from input_gen.training.contract.profile import Move
from input_gen.training.contract.sample import RowSample, every_row_of

_USUAL_LIMITS = Move(drift=0.1, unknown=0.25)
_COLUMNS_NAMED = 5
_LEAST_NAMED = 0.005
_MOST_ROWS_IF_ENDLESS = 100_000


class Breach(NamedTuple):
    kind: str
    key: str
    message: str


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Beside the latest data that was accepted.

    Attributes:
        moves: For every column that both have, with those that moved most first.
        returned: The columns that had drifted in that data, and are back where they were.
    """

    sample: RowSample
    moves: dict[str, Move]
    returned: frozenset[str]

    @classmethod
    def of(cls, sample: RowSample, contract: Contract, checks: DataChecks) -> "Comparison":
        moves = {}
        returned = set()
        for name, column in sample.columns.items():
            may_lack = name in checks.allow_missing or name in contract.partitions
            is_allowed = may_lack and column.nulls == column.rows
            if name in contract.profiles and not is_allowed and name not in checks.ignore_drift:
                is_partition = name in sample.partitions
                profile = contract.profiles[name]
                moves[name] = profile.move_of(name, column, is_partition=is_partition)
                earlier = is_clear(moves[name]) and contract.earlier.get(name)
                if earlier and not is_clear(
                    earlier.move_of(name, column, is_partition=is_partition)
                ):
                    returned.add(name)
        ranked = sorted(moves.items(), key=lambda each: -_size(each[1]))
        return cls(sample, dict(ranked), frozenset(returned))

    @property
    def drifted(self) -> list[str]:
        """The columns that have clearly moved to somewhere new."""
        return [x for x, move in self.moves.items() if is_clear(move) and x not in self.returned]

    def summary(self) -> str:
        drifts, shares = (
            sorted(self.moves, key=lambda name: -self.moves[name][at])[:_COLUMNS_NAMED]
            for at in range(2)
        )
        moved = [
            f"{x!r} ({own:.2f})" for x in drifts if (own := self.moves[x].drift) >= _LEAST_NAMED
        ]
        unknown = [
            f"{own:.0%} of {x!r}" for x in shares if (own := self.moves[x].unknown) >= _LEAST_NAMED
        ]
        verdict = "has drifted from" if self.drifted else "is like"
        back = ""
        if self.returned:
            back = f" {listing(self.returned)} is back where it was before."
        return (
            f"The data {verdict} the last that was accepted. Moved most: "
            f"{', '.join(moved) or 'nothing'}. Unknown ids: {', '.join(unknown) or 'none'}.{back}"
        )

    def require_within(self, checks: DataChecks) -> None:
        for name, move in (each for each in self.moves.items() if each[0] not in self.returned):
            for option, found in (("max_drift", move.drift), ("max_unknown", move.unknown)):
                limit = getattr(checks, option)
                if limit is not None and found > limit:
                    raise DataError(
                        f"{describe(name, move)} That is beyond {option}={limit}. `input-gen show "
                        "NEW_DATA --against=MODEL_DIR` draws both. If it is meant, raise the limit "
                        "for one run, or list the column in DataChecks(ignore_drift=[...])."
                    )


def is_clear(move: Move, checks: DataChecks | None = None) -> bool:
    """Whether it is beyond the given limits, or else the usual ones."""
    given = (checks.max_drift, checks.max_unknown) if checks else (None, None)
    limits = (usual if x is None else x for x, usual in zip(given, _USUAL_LIMITS, strict=True))
    return any(found > limit for found, limit in zip(move, limits, strict=True))


def describe(name: str, move: Move) -> str:
    unknown = f", and {move.unknown:.0%} of its ids are unknown" if move.unknown else ""
    return f"The column {name!r} has drifted by {move.drift:.2f}{unknown}."


def breaches(
    generator: InputGenerator,
    mode: str,
    sample: RowSample,
    contract: Contract,
    classes: dict[str, Classes],
    may_be_empty: frozenset[str],
) -> list[Breach]:
    """A sample may mislead, so all rows are asked before a column is called empty."""
    empty = [
        name
        for name, column in sample.columns.items()
        if column.nulls == column.rows and name in contract.profiles and name not in may_be_empty
        if contract.profiles[name].is_improbable(column.rows)
    ]
    found = []
    for name in empty if sample.is_whole else _empty_throughout(generator, mode, empty, sample):
        known = contract.profiles[name]
        message = (
            f"The column {name!r} is absent or empty in every row, but "
            f"{1 - known.nulls / known.rows:.0%} of the rows that the model was last trained on "
            "had a value. Restore it. If that is meant, allow it with "
            f"DataChecks(allow_missing=[{name!r}])."
        )
        found.append(Breach("empty", name, message))
    # A transform may drop the rows of other labels. Those that stay are checked as they are read.
    if not any(
        each.drops and mode in each.modes for each in transform_options(generator).transforms
    ):
        for name, column in sample.columns.items():
            if column.is_label and name in classes:
                found += label_breaches(name, classes[name], labels.outside(classes[name], column))
    return found


def constant_labels(
    generator: InputGenerator, sample: RowSample, contract: Contract, checks: DataChecks
) -> list[Breach]:
    """Training data in which a label has one value, as when its clicks were never attached."""
    found = []
    for name, column in sample.columns.items():
        known = contract.profiles.get(name)
        if not (known and column.is_label) or name in checks.ignore_drift:
            continue
        if known.lacks_variety(column) and _is_constant_throughout(generator, name, sample):
            message = (
                f"The label {name!r} is {column.values.tolist()[0]!r:.60} in every row, unlike in "
                "the data that the model was last trained on, so there is nothing to learn. "
                f"Correct it. If that is meant, allow it with DataChecks(ignore_drift=[{name!r}])."
            )
            found.append(Breach("constant", name, message))
    return found


def _is_constant_throughout(generator: InputGenerator, name: str, sample: RowSample) -> bool:
    seen = set()
    rows = 0
    for columns in () if sample.is_whole else every_row_of(generator, TRAIN, [name]):
        seen.update(columns[name].values.tolist())
        rows += columns[name].rows
        if len(seen) > 1 or (sample.examples is None and rows > _MOST_ROWS_IF_ENDLESS):
            break
    return len(seen) <= 1


def label_breaches(name: str, classes: Classes, values: Iterable[object]) -> list[Breach]:
    return [
        Breach("label", name, f"The label {name!r} holds {value!r:.60}, {classes.refusal()}")
        for value in values
    ]


def _empty_throughout(
    generator: InputGenerator, mode: str, names: list[str], sample: RowSample
) -> list[str]:
    rows = 0
    for columns in every_row_of(generator, mode, names) if names else ():
        names = [x for x in names if x not in columns or columns[x].nulls == columns[x].rows]
        rows += max(column.rows for column in columns.values())
        if not names or (sample.examples is None and rows > _MOST_ROWS_IF_ENDLESS):
            break
    return names


def _size(move: Move) -> float:
    return max(found / limit for found, limit in zip(move, _USUAL_LIMITS, strict=True))
