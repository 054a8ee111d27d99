"""A job's batches as NumPy arrays: from the engine alone, unless some step needs the graph."""

import itertools
import operator
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.errors import DataError
from input_gen.columns.rows import Rows, concatenate, length, offsets_of, take
from input_gen.engine.collate import Collator, Ragged
from input_gen.engine.faults import Faults
from input_gen.pipeline.batches import element_of
from input_gen.pipeline.dataset import build
from input_gen.pipeline.job import Job, Start
from input_gen.pipeline.last_batch import MASK, blank_batches, require_room_for_the_mask
from input_gen.pipeline.reader import SourceReader
from input_gen.runtime.graphs import iterate


def needs_the_graph(job: Job) -> bool:
    opened = job.opened
    has_steps = opened.preprocessors or opened.bucket or opened.service
    return bool(has_steps) or opened.source.decoder.needs_the_graph


def numpy_batches(job: Job, start: Start) -> Generator[Any, None, None]:
    """Whatever must be counted or indexed first is done now, and not at the first batch."""
    if needs_the_graph(job):
        return (_with_ragged(batch) for batch in iterate(lambda: build(job, start)))
    assert isinstance(job.reader, SourceReader)
    assembler = _Assembler(job)
    runs = job.reader.made(start.position, [job.run_size], assembler.batches)
    blanks = blank_batches(job, start) if job.remainder == "pad" else 0

    def batches() -> Generator[Any, None, None]:
        yield from itertools.chain.from_iterable(runs())
        for _ in range(blanks):
            yield assembler.blank()

    return batches()


class _Assembler:
    """Makes the batches of a run of stored rows, in the structure of the user's specs."""

    def __init__(self, job: Job) -> None:
        schema, stacker = job.opened.source.schema, job.opened.source.decoder.stacker
        assert stacker
        self._stacker = stacker
        self._size = job.placement.batch_size
        self._pads = job.remainder == "pad"
        self._drops = job.has_full_batches
        self._collators = list(map(Collator, stacker.stack_specs))
        keys = [key for collator in self._collators for key in collator.keys]
        features, labels = schema.nest({key: number for number, key in enumerate(keys)})
        if self._pads:
            require_room_for_the_mask(features)
            features = {**features, MASK: len(keys)}
        self._nest = _nesting(element_of(features, labels))

    def batches(self, pieces: Sequence[Rows]) -> list[Any]:
        rows = real = sum(map(length, pieces))
        if self._pads and real % self._size:
            pieces = _filled_up(pieces, real, self._size)
            rows += -real % self._size
        edges, faults, parts = [*range(0, rows, self._size), rows], Faults(), []
        for collator, stack in zip(self._collators, self._stacker.good_stacks(pieces), strict=True):
            parts += collator.batches(stack, edges, faults)
        self._stacker.require_none(faults, pieces)
        if self._pads:
            parts.append((np.arange(rows) < real).astype(np.float32).reshape(-1, 1, self._size))
        columns = map(list, map(itertools.chain.from_iterable, zip(*parts, strict=True)))
        return list(map(self._nest, columns))[: rows // self._size if self._drops else None]

    def blank(self) -> Any:
        """A batch that holds no example."""
        columns = [column for each in self._collators for column in each.blank(self._size)]
        return self._nest([*columns, np.zeros(self._size, np.float32)])


def _filled_up(pieces: Sequence[Rows], rows: int, size: int) -> list[Rows]:
    """Real rows are repeated, as zeros could be out of a vocabulary or make a NaN."""
    rest = rows % size
    return [*pieces, take(concatenate(pieces), rows - rest + np.arange(rest, size) % rest)]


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


def _with_ragged(batch: Any) -> Any:
    """What a session has fetched, with a `Ragged` for each sparse or ragged tensor."""
    if isinstance(batch, Mapping):
        return {key: _with_ragged(value) for key, value in batch.items()}
    if hasattr(batch, "dense_shape"):
        return _of_sparse(batch.indices, batch.values, int(batch.dense_shape[0]))
    if hasattr(batch, "row_splits"):
        return Ragged(_with_ragged(batch.values), batch.row_splits)
    if type(batch) in (tuple, list):
        return type(batch)(map(_with_ragged, batch))
    return batch


def _of_sparse(indices: np.ndarray, values: np.ndarray, rows: int) -> Any:
    order = np.lexsort(indices.T[::-1])
    owners, *inner = indices[order].T
    levels = []
    for places in inner:
        lengths = np.zeros(rows, np.int64)
        np.maximum.at(lengths, owners, places + 1)
        levels.append(offsets_of(lengths))
        owners = levels[-1][owners] + places
        rows = int(levels[-1][-1])
    if rows != len(values):
        raise DataError(
            "Preprocessing gives a sparse tensor with gaps in its rows, which a Ragged cannot "
            "hold. Make it dense or ragged there, or use create_dataset."
        )
    found: Any = values[order]
    for splits in reversed(levels):
        found = Ragged(found, splits)
    return found
