"""Calls a user's function that yields examples."""

import dataclasses
import dis
import functools
import gc
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from input_gen.base.errors import DataError
from input_gen.order.shares import Shard
from input_gen.runtime.graphs import eagerly
from input_gen.specs.inference import infer_schema, with_wide_class_ids
from input_gen.specs.schema import Schema
from input_gen.workers.streams import Next, ReadParts
from input_gen.workers.user_code import UserCode, Workers


@dataclasses.dataclass
class Reader:
    """A user's function that yields examples, and where it runs.

    Attributes:
        count: Gives a part's number of examples, or `None`.
        batched: Whether it yields batches.
        counted: The parts' sizes by `variant` as far as they are known, shared with later readers.
        seems_endless: Whether the code that yielded `first` shows no end.
        described: The schema that was made from the first examples, if one was.
    """

    function: ReadParts
    code: UserCode
    count: Callable[[Any], int | None] = lambda _: None
    batched: bool = False
    counted: dict[tuple[int, int], int] = dataclasses.field(default_factory=dict)
    seems_endless: bool = False
    described: Schema | None = None

    @classmethod
    def of(cls, function: ReadParts, workers: int | None, kept: Workers, **rest: Any) -> "Reader":
        """Code without parts cannot be spread, and may wait for this process, so it stays."""
        code = UserCode(function.name, function, workers, kept)
        if function.parts or (function.parts is None and workers is not None):
            with eagerly():
                code.place(lambda most: Next(0, Shard(), most=most))
        return cls(function, code, **rest)

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def parts(self) -> Sequence[Any] | None:
        return self.function.parts

    def place(self, part: int) -> str:
        return self.name if self.parts is None else f"{self.name}, part {self.parts[part]!s:.200}"

    def open(self, part: int, shard: Shard, seed: int, variant: int = 0) -> Iterator[Any]:
        """The part's examples or batches. Call it and iterate within `eagerly`."""
        if self._is_seeded:
            return self.code.stream(Next(part, shard, seed, variant), self.place(part))
        return self.function.open(part, shard, seed)

    @functools.cached_property
    def first(self) -> tuple[int, Any]:
        """The first part that holds anything, and its first example or batch."""
        with eagerly():
            for part in self._numbers():
                examples = self.open(part, Shard(), 0)
                for example in examples:
                    if not self._is_seeded:
                        self.function.require_another(examples, part, Shard())
                        self.seems_endless = _seems_endless(examples)
                    return part, example
        raise DataError(f"{self.name} yields no examples.")

    def describe(self) -> Schema:
        later = (item for part in self._numbers() for item in self.open(part, Shard(), 0))
        with eagerly():
            schema = infer_schema(self.first[1], later, batch_axes=int(self.batched))
        self.described = with_wide_class_ids(schema)
        return self.described

    @functools.cached_property
    def _is_seeded(self) -> bool:
        """It stays so if the code comes back from workers, as threads must then take turns."""
        return self.code.is_seeded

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
