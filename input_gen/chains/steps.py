"""`Steps`: a stretch of a chain, applied to the columns that a decoder gives."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from input_gen.specs.riders import UNSEEN, without_riders
from input_gen.specs.schema import Columns, Schema
from input_gen.transforms.examples import Examples, rider_key
from input_gen.transforms.transform import Transform

IDENTITY = " identity"
"""The rider that tells apart the examples that were made of one stored row."""


@dataclasses.dataclass(frozen=True)
class Steps:
    """Transforms, each with its place in the generator's list, and that generator's seed."""

    placed: Sequence[tuple[int, Transform]]
    mode: str
    seed: int

    def __repr__(self) -> str:
        return ", ".join(map(repr, self))

    def __iter__(self) -> Iterator[Transform]:
        return (step for _, step in self.placed)

    def __len__(self) -> int:
        return len(self.placed)

    def __getitem__(self, stretch: slice) -> "Steps":
        return dataclasses.replace(self, placed=self.placed[stretch])

    def __add__(self, other: "Steps") -> "Steps":
        return dataclasses.replace(self, placed=[*self.placed, *other.placed])

    @property
    def needs_ids(self) -> bool:
        """Whether what a step does may depend on which stored row it is given."""
        return any(step._is_seeded for step in self)

    def only(self, is_wanted: Callable[[Transform], bool]) -> "Steps":
        return dataclasses.replace(self, placed=[x for x in self.placed if is_wanted(x[1])])

    def stages(
        self, schema: Schema, columns: Columns, ids: tf.Tensor, epochs: tf.Tensor
    ) -> list[Examples]:
        """The examples before the first step, and after each."""
        if IDENTITY in without_riders(schema.features)[1].get(UNSEEN, {}):
            ids = columns[rider_key(IDENTITY)]
        found = [Examples.of(schema, columns, ids, epochs=epochs, mode=self.mode, seed=self.seed)]
        for place, step in self.placed:
            found.append(step._apply(found[-1], place))
        return found
