"""Assembles a job's batches as NumPy arrays."""

import itertools
import operator
from collections.abc import Callable, Generator, Mapping
from typing import Any

import numpy as np

from input_gen.engine.buckets import runs_of
from input_gen.engine.columns.collate import Collator
from input_gen.engine.columns.stacking import with_rows
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.job import Job, Start
from input_gen.engine.last_batch import MASK, blank_batches, require_room_for_the_mask
from input_gen.order.offsets import offsets_of, ranges
from input_gen.specs.values import element_of


def numpy_batches(job: Job, start: Start) -> Generator[Any, None, None]:
    """Whatever must be counted or indexed first is done now, and not at the first batch."""
    assembler = _Assembler(job)
    runs = runs_of(job, start, assembler.batches)
    blanks = blank_batches(job, start) if job.remainder == "pad" else 0

    def batches() -> Generator[Any, None, None]:
        yield from itertools.chain.from_iterable(runs())
        for _ in range(blanks):
            yield assembler.blank()

    return batches()


class _Assembler:
    """Makes the batches of a run, in the structure of the user's specs."""

    def __init__(self, job: Job) -> None:
        data = job.opened.source
        self._stack_specs = data.decoder.stack_specs
        self._size = 1 if job.counts_tokens else job.placement.batch_size
        self._pads = job.remainder == "pad"
        self.drops = job.has_full_batches
        self._collators = list(map(Collator, self._stack_specs))
        keys = [key for collator in self._collators for key in collator.keys]
        features, labels = data.schema.nest({key: number for number, key in enumerate(keys)})
        if self._pads:
            require_room_for_the_mask(features)
            features = {**features, MASK: len(keys)}
        self._nest = _nesting(element_of(features, labels))

    def batches(self, stacks: list[Stack], edges: list[int]) -> list[Any]:
        masks: list[Any] = []
        if self._pads:
            stacks, edges, masks = self._filled_up(stacks, edges)
        parts = []
        for collator, stack in zip(self._collators, stacks, strict=True):
            parts += collator.batches(stack, edges)
        columns = map(list, map(itertools.chain.from_iterable, zip(*parts, *masks, strict=True)))
        batches = list(map(self._nest, columns))
        if self.drops and edges[-1] - edges[-2] < self._size:
            batches.pop()
        return batches

    def blank(self) -> Any:
        """A batch that holds no example."""
        columns = [column for each in self._collators for column in each.blank(self._size)]
        return self._nest([*columns, np.zeros(self._size, np.float32)])

    def _filled_up(self, stacks: list[Stack], edges: list[int]) -> tuple[Any, list[int], list[Any]]:
        """Real rows are repeated, as zeros could be out of a vocabulary or make a NaN."""
        real = np.diff(edges)
        sizes = np.maximum(real, self._size)
        numbers = ranges(np.zeros_like(sizes), sizes)
        mask = (numbers < real.repeat(sizes)).astype(np.float32)
        if not mask.all():
            rows = np.repeat(edges[:-1], sizes) + numbers % real.repeat(sizes)
            stacks = with_rows(stacks, self._stack_specs, rows)
        edges = offsets_of(sizes).tolist()
        return stacks, edges, [[[own] for own in np.split(mask, edges[1:-1])]]


def _nesting(numbers: Any) -> Callable[[list[Any]], Any]:
    """A function that puts a list's items where a structure has their numbers."""
    if isinstance(numbers, tuple):
        features, labels = map(_nesting, numbers)
        return lambda items: (features(items), labels(items))
    if not isinstance(numbers, Mapping):
        return operator.itemgetter(numbers)
    inner = [(key, _nesting(x)) for key, x in numbers.items() if isinstance(x, Mapping)]
    own = [0 if isinstance(x, Mapping) else x for x in numbers.values()]

    def nest(items: list[Any]) -> dict[str, Any]:
        found = dict(zip(numbers, map(items.__getitem__, own), strict=True))
        for key, nest_inner in inner:
            found[key] = nest_inner(items)
        return found

    return nest
