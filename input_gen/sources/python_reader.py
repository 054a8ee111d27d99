"""Calls a user's function that yields examples."""

import dataclasses
import dis
import functools
import gc
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from input_gen.base.errors import DataError
from input_gen.order.shares import Shard
from input_gen.runtime.graphs import eagerly
from input_gen.specs.inference import infer_schema, with_wide_class_ids
from input_gen.specs.schema import Schema


@dataclasses.dataclass
class Reader:
    """A user's function that yields examples, and what it is given.

    Attributes:
        wanted: Which of `part`, `mode`, `shard` and `seed` it is given.
        parts: What `part` can be, or `None` if the data is all one, and maybe endless.
        count: Gives a part's number of examples, or `None`.
        batched: Whether `read` yields batches.
        counted: The parts' sizes as far as they are known, shared with later readers.
        seems_endless: Whether the code that yielded `first` shows no end.
        described: The schema that was made from the first examples, if one was.
    """

    name: str
    mode: str
    read: Callable[..., Iterable[Any]]
    wanted: Collection[str]
    parts: Sequence[Any] | None = None
    count: Callable[[Any], int | None] = lambda _: None
    batched: bool = False
    counted: dict[int, int] = dataclasses.field(default_factory=dict)
    seems_endless: bool = False
    described: Schema | None = None

    def open(self, part: int, shard: Shard, seed: int) -> Iterator[Any]:
        """The part's examples or batches. Call it and iterate within `eagerly`."""
        given = None if self.parts is None else self.parts[part]
        offered = {"part": given, "mode": self.mode, "shard": shard, "seed": seed}
        examples = self.read(**{name: x for name, x in offered.items() if name in self.wanted})
        if isinstance(examples, Mapping | str | bytes) or not isinstance(examples, Iterable):
            raise TypeError(f"{self.name} must yield examples, but it returns {examples!r:.60}.")
        return iter(examples)

    @functools.cached_property
    def first(self) -> tuple[int, Any]:
        """The first part that holds anything, and its first example or batch."""
        with eagerly():
            for part in self._numbers():
                examples = self.open(part, Shard(), 0)
                for example in examples:
                    if self.open(part, Shard(), 0) is examples:
                        raise DataError(
                            f"{self.name} returns the same iterator each time, so it cannot start "
                            "again for a new epoch. Make the iterator inside the function."
                        )
                    self.seems_endless = _seems_endless(examples)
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


def _seems_endless(examples: object) -> bool:
    """Whether it is a generator that cannot return, or cannot leave an endless iterator."""
    if not inspect.isgenerator(examples) or examples.gi_frame is None:
        return isinstance(examples, itertools.count | itertools.cycle)
    operations = {each.opname for each in dis.get_instructions(examples.gi_code)}
    if operations.isdisjoint({"RETURN_VALUE", "RETURN_CONST"}):
        return True
    if any("JUMP" in name and "_IF_" in name for name in operations):  # It may leave its loop.
        return False
    # What a paused generator holds besides its variables is what its loops run over.
    frame = examples.gi_frame
    variables = {id(x) for name, x in frame.f_locals.items() if name.isidentifier()}
    return any(
        _seems_endless(x)
        for x in gc.get_referents(examples, frame)
        if id(x) not in variables and x is not examples
    )
