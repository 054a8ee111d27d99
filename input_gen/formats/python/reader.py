"""Calls a user's function that yields examples."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from input_gen.engine.workers.streams import Next, ReadParts
from input_gen.engine.workers.user_code import UserCode
from input_gen.errors import DataError
from input_gen.lazy import eagerly
from input_gen.order.shares import Shard
from input_gen.specs.inference import infer_schema, with_wide_class_ids
from input_gen.specs.schema import Schema


@dataclasses.dataclass
class Reader:
    """A user's function that yields examples, and where it runs.

    Attributes:
        count: Gives a part's number of examples, or `None`.
        batched: Whether it yields batches.
        counted: By part and seed: the size, and whether the code drew random numbers for it. It is
            shared with later readers.
        starts_alike: By mode, whether each call begins with the same example. It is shared too.
        described: The schema that was made from the first examples, if one was.
    """

    function: ReadParts
    code: UserCode
    count: Callable[[Any], int | None] = lambda _: None
    batched: bool = False
    counted: dict[tuple[int, int], tuple[int, bool]] = dataclasses.field(default_factory=dict)
    starts_alike: dict[str, bool] = dataclasses.field(default_factory=dict)
    described: Schema | None = None

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def parts(self) -> Sequence[Any] | None:
        return self.function.parts

    def place(self, part: int) -> str:
        if self.parts is None:
            return self.name
        return f"{self.name}, part {self.parts[part]!s:.200}"

    def open(self, part: int, shard: Shard, seed: int, variant: int = 0) -> Iterator[Any]:
        """The part's examples or batches. Call it and iterate within `eagerly`."""
        return self.code.stream(Next(part, shard, seed, variant), self.place(part))

    @functools.cached_property
    def first(self) -> tuple[int, Any]:
        """The first part that holds anything, and its first example or batch."""
        with eagerly():
            for part in self._numbers():
                for example in self.open(part, Shard(), 0):
                    return part, example
        raise DataError(f"{self.name} yields no examples.")

    def describe(self) -> Schema:
        later = (item for part in self._numbers() for item in self.open(part, Shard(), 0))
        with eagerly():
            schema = infer_schema(self.first[1], later, batch_axes=int(self.batched))
        self.described = with_wide_class_ids(schema)
        return self.described

    def _numbers(self) -> range:
        return range(1 if self.parts is None else len(self.parts))
