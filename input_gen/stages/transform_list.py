"""`TransformList`: some of a generator's transforms, applied to decoded columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from input_gen.base.lazy import tf
from input_gen.specs.hidden import UNSEEN, without_hidden
from input_gen.specs.schema import Columns, Schema
from input_gen.transforms.examples import Examples, unseen_key
from input_gen.transforms.transform import Lookup, Transform

IDENTITY = " identity"
"""The hidden feature that tells apart the examples that were made of one stored row."""


@dataclasses.dataclass(frozen=True)
class TransformList:
    """Transforms, each with its place in the generator's list, and that generator's seed.

    With `only_selects`, all that is wanted of the last step is which rows it keeps.
    """

    placed: Sequence[tuple[int, Transform]]
    mode: str
    seed: int
    only_selects: bool = False

    def __repr__(self) -> str:
        return ", ".join(map(repr, self))

    def __iter__(self) -> Iterator[Transform]:
        return (step for _, step in self.placed)

    def __len__(self) -> int:
        return len(self.placed)

    def __getitem__(self, stretch: slice) -> TransformList:
        return dataclasses.replace(self, placed=self.placed[stretch])

    def __add__(self, other: TransformList) -> TransformList:
        return dataclasses.replace(self, placed=[*self.placed, *other.placed])

    def side_tables(self) -> list[str]:
        """The digests of the tables that it joins."""
        return [step._digest() for step in self if isinstance(step, Lookup)]

    def only(self, is_wanted: Callable[[Transform], bool]) -> TransformList:
        return dataclasses.replace(self, placed=[x for x in self.placed if is_wanted(x[1])])

    def applied(
        self, schema: Schema, columns: Columns, ids: tf.Tensor, epochs: tf.Tensor
    ) -> list[Examples]:
        """The examples before the first step, and after each."""
        if IDENTITY in without_hidden(schema.features)[1].get(UNSEEN, {}):
            ids = columns[unseen_key(IDENTITY)]
        found = [Examples.of(schema, columns, ids, epochs=epochs, mode=self.mode, seed=self.seed)]
        for at, (place, step) in enumerate(self.placed, 1):
            examples = found[-1].replace(only_selects=self.only_selects and at == len(self))
            found.append(step._apply(examples, place))
        return found
