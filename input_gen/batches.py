"""`Batches`: the iterator that `InputGenerator.batches` returns, and its state."""

import contextlib
import copy
import dataclasses
import weakref
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from input_gen.engine.assembly import numpy_batches
from input_gen.engine.columns.collate import with_ragged
from input_gen.engine.job import Job, Start
from input_gen.engine.known_data import DataIdentity
from input_gen.engine.order_facts import changes_in, order_facts
from input_gen.engine.steps.step_list import StepList
from input_gen.engine.workers.turns import Turns
from input_gen.errors import DataError
from input_gen.io.fingerprints import of_values
from input_gen.modes import PREDICT
from input_gen.tf.dataset import build
from input_gen.tf.graphs import iterate

_FORMAT = "input-gen state"
_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class State:
    """What `Batches.state` gives, apart from its format and version.

    Attributes:
        step: How many batches each host has taken.
        position: How many examples all hosts together have taken.
        order: The facts that decide which examples come next.
        data: What the data is known by.
        versions: Those of the Delta and Iceberg tables, by their places.
    """

    step: int
    position: int
    order: dict[str, Any]
    data: dict[str, Any]
    versions: dict[str, int]

    @classmethod
    def of(cls, given: Any) -> "State":
        remedy = "Give what state() has returned, as it is or after a round trip through JSON."
        if not isinstance(given, Mapping) or given.get("format") != _FORMAT:
            raise ValueError(f"{given!r:.60} is no state of batches. {remedy}")
        if given.get("version") != _VERSION:
            raise ValueError(
                f"The state has version {given.get('version')!r}, but this input-gen reads version "
                f"{_VERSION}. Upgrade input-gen."
            )
        kinds = {"step": int, "position": int, "order": dict, "data": dict, "versions": dict}
        for name, kind in kinds.items():
            if type(given.get(name)) is not kind or (kind is int and given[name] < 0):
                raise ValueError(f"The state's {name!r} is damaged. {remedy}")
        return cls(**{name: given[name] for name in kinds})

    def start_in(self, job: Job) -> Start:
        """Where a job goes on, unless it would not give the batches that were to come."""
        before = self.order
        now = _facts_of(job)
        changes = changes_in(before, now)
        if not DataIdentity(job.opened.source).is_of(self.data):
            if before.get("data") == now["data"]:
                changes = [f"the content of the data, {now['data']}, has changed"]
            else:
                changes = [f"the data changed from {before.get('data')} to {now['data']}"]
        if job.order.is_on_service:
            changes.append("the data service hands out batches as they come")
        if changes:
            raise DataError(
                f"The state cannot be resumed exactly: {'; '.join(changes)}. Undo that, or leave "
                f"the state out. With start_step={self.step} the batches go on, in another order."
            )
        return Start(self.position, self.step)


class Batches(Iterator[Any]):
    """Yields the batches of one mode as NumPy arrays, and knows where it is among them.

    It reads ahead on other threads, until it ends, is closed or is no longer referred to. A `with`
    block closes it at its end.
    """

    def __init__(self, job: Job, start: Start, versions: Mapping[str, int]) -> None:
        self._job = job
        self._start = start
        self._versions = dict(versions)
        self._taken = 0
        self._order: dict[str, Any] | None = None
        self._data = DataIdentity(job.opened.source)
        self._failure: BaseException | None = None
        self._batches = batches_of(job, start)
        self._turns = None
        in_this_process = [code for code in job.opened.source.origin.code if not code.workers]
        if in_this_process:
            self._turns = Turns()
        for code in in_this_process:
            code.turns = self._turns
        self._close = weakref.finalize(self, _close, self._batches, self._turns, self._data)
        self._close.atexit = False

    def __next__(self) -> Any:
        if self._failure:  # Else a loop that catches the error would take the data to have ended.
            raise RuntimeError(
                "These batches have been interrupted. Make new ones, from their state()."
            ) from self._failure
        try:
            if self._turns is None:
                batch = next(self._batches)
            else:
                with self._turns.waiting():
                    batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error
            raise
        self._taken += 1
        return batch

    def state(self) -> dict[str, Any]:
        """Returns a small dict that JSON can hold. As `state`, it resumes at the next batch.

        It holds the position, and which data and versions are read. All hosts have the same.
        """
        with self._turns.waiting() if self._turns else contextlib.nullcontext():
            self._order = self._order or _facts_of(self._job)
            data = self._data.facts()
        state = State(
            step=self._start.batch + self._taken,
            position=self._start.position + self._job.start_at(self._taken).position,
            order=self._order,
            data=data,
            versions=self._versions,
        )
        return {"format": _FORMAT, "version": _VERSION, **copy.deepcopy(vars(state))}

    def close(self) -> None:
        """Stops the reading, and frees its memory. No batch comes after this."""
        self._close()

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def batches_of(job: Job, start: Start, *, keeps_sparse: bool = False) -> Generator[Any, None, None]:
    """They go through the graph only for the user's own TensorFlow code, or for a data service.

    Args:
        keeps_sparse: Whether that code's sparse tensors stay so, as they may have gaps.
    """
    if job.opened.preprocessors or job.order.is_portable:
        fetched = iterate(lambda: build(job, start))
        return (batch if keeps_sparse else with_ragged(batch) for batch in fetched)
    return numpy_batches(job, start)


def _close(batches: Generator[Any, None, None], turns: Turns | None, data: DataIdentity) -> None:
    if turns:
        turns.end()
    batches.close()
    data.stop()


def _facts_of(job: Job) -> dict[str, Any]:
    mode = job.opened.mode
    if mode == PREDICT:
        mode = "predict"
    steps = (x for x in job.opened.source.origin.made_by if isinstance(x, StepList))
    facts = {"mode": mode, **order_facts(job)}
    side_tables = [digest for each in steps for digest in each.side_tables()]
    if side_tables:
        facts["content of the side tables"] = of_values(side_tables)[:8]
    return facts
