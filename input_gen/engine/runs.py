"""The engine's last step: decodes runs of rows on all cores, and says where each batch begins.

Every task has a fixed cost, so small batches are decoded many at a time, in runs.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from input_gen.engine.buffers import reuse_freed_buffers
from input_gen.engine.columns.collate import require_modest_padding
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.executor import Executor
from input_gen.engine.job import Job, Start
from input_gen.engine.source import Run
from input_gen.lazy import eagerly

_T = TypeVar("_T")

Finish = Callable[[list[Stack], list[int]], _T]
"""Takes some stacks, and the row at which each of their batches begins and the last one ends."""

Pass = Callable[[], Iterator[_T]]
"""Each call begins a pass. Whatever must be counted or indexed first has been by then."""


def plain_runs(job: Job, start: Start, finish: Finish[_T]) -> Pass[_T]:
    """What `finish` makes of each run, in which the batches are in the order of the rows."""
    data = job.opened.source
    size = job.placement.batch_size
    stack_specs = data.decoder.stack_specs
    is_padded = any(each.pads_freely for each in stack_specs)

    def batched(run: Run) -> _T:
        stacks = data.decoded(run)
        edges = [*range(0, run.size, size), run.size]
        if is_padded:
            require_modest_padding(
                stacks, stack_specs, edges, functools.partial(data.place_in, run)
            )
        return finish(stacks, edges)

    return made_runs(job, start.position, [job.run_size], batched)


def made_runs(job: Job, position: int, sizes: Sequence[int], make: Callable[[Run], _T]) -> Pass[_T]:
    """What `make` gives for runs of these sizes, over and over, once they are fetched."""
    reuse_freed_buffers()
    data = job.opened.source
    begin = job.reader.runs_from(position)
    fetch = job.reader.fetched
    size = max(sizes) * data.row_bytes

    def fetch_and_make(run: Run) -> _T:
        return make(fetch(run))

    def generate() -> Iterator[_T]:
        for code in data.origin.code:
            code.begin_a_pass()
        runs: Iterator[Any] = itertools.takewhile(bool, map(begin(), itertools.cycle(sizes)))
        executor = data.executor
        if executor.threads or not data.decoder.is_slow:
            return executor.run("gather", _tasks(fetch_and_make, runs), size)
        # Users' code stays on one thread, while the others decode what it has given.
        return Executor().run("gather", _tasks(make, eagerly_taken(map(fetch, runs))), size)

    return generate


def _tasks(function: Callable[[Any], _T], items: Iterator[Any]) -> Iterator[Callable[[], _T]]:
    return map(functools.partial, itertools.repeat(function), items)


def eagerly_taken(runs: Iterator[Any]) -> Iterator[Any]:
    """The same items, for which users' code can run TensorFlow's ops at once, on any thread."""

    def next_run() -> Any:
        with eagerly():
            return next(runs, None)

    return iter(next_run, None)
