"""`StepList`: some of a generator's transforms, applied to decoded columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import Lookup, Step
from input_gen.specs.hidden import IDENTITY_KEY
from input_gen.specs.schema import Columns, Schema


@dataclasses.dataclass(frozen=True)
class StepList:
    """Transforms, each with its place in the generator's list, and that generator's seed."""

    placed: Sequence[tuple[int, Step]]
    mode: str
    seed: int

    def __repr__(self) -> str:
        return ", ".join(map(repr, self))

    def __iter__(self) -> Iterator[Step]:
        return (step for _, step in self.placed)

    def __len__(self) -> int:
        return len(self.placed)

    def __getitem__(self, stretch: slice) -> StepList:
        return dataclasses.replace(self, placed=self.placed[stretch])

    def __add__(self, other: StepList) -> StepList:
        return dataclasses.replace(self, placed=[*self.placed, *other.placed])

    def side_tables(self) -> list[str]:
        """The digests of the tables that it joins."""
        return [step.digest() for step in self if isinstance(step, Lookup)]

    def only(self, is_wanted: Callable[[Step], bool]) -> StepList:
        return dataclasses.replace(self, placed=[x for x in self.placed if is_wanted(x[1])])

    def applied(
        self, ops: Ops, schema: Schema, columns: Columns, ids: Column, epochs: Column
    ) -> list[Examples]:
        """The examples before the first step, and after each."""
        identities = columns.get(IDENTITY_KEY, ids)
        options = {"ops": ops, "epochs": epochs, "mode": self.mode, "seed": self.seed}
        found = [Examples.of(schema, columns, identities, **options)]
        for place, step in self.placed:
            found.append(step.build(found[-1], place))
        return found
