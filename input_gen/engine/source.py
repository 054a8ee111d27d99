"""`Source`: the data of one mode. It only reads, and leaves order and decoding to others."""

import abc
import copy
import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from input_gen.engine.columns.stacks import Stack
from input_gen.engine.decoder import Decoder, DecoderFacts
from input_gen.engine.executor import MOST_BYTES, Executor
from input_gen.engine.images.kept_pixels import KeptPixels
from input_gen.engine.rows import Rows, first_id, with_epoch
from input_gen.engine.workers.user_code import UserCode
from input_gen.errors import Mismatch
from input_gen.io.fingerprints import Content
from input_gen.io.stores.connections import REQUESTS_AT_ONCE
from input_gen.order.shares import Shard
from input_gen.order.sizes import window_examples
from input_gen.specs.schema import Schema

Task = Callable[[], Rows]
"""Gives some rows. It may run on any thread, beside the tasks that come before and after it."""

_W = TypeVar("_W", bound="Wrapper")

_ROWS_CHECKED = 3
_BLOCK_ROWS = 2**15
_BLOCK_BYTES = 2**23
# Each block of them is waited for.
_GENERATED_ROWS = 1024
_GENERATED_BYTES = 2**20
_BYTES_WORTH_THREADS = 2**18
_BLOCKS_IN_A_STREAM = 4


class Size(NamedTuple):
    """How large some data is, as far as that is known without reading it through.

    Attributes:
        example_bytes: The typical size of a stored example.
        examples: About how many there are, if that can be told.
        stored_bytes: The size of the files that it is read from.
    """

    example_bytes: int
    examples: int | None
    stored_bytes: int = 0


class Medium(enum.Enum):
    """Where rows come from, which decides how many tasks may read at once."""

    DISK = enum.auto()
    MEMORY = enum.auto()
    STORE = enum.auto()
    GENERATOR = enum.auto()  # A user's generator function, which usually stays on one thread.


class Access(NamedTuple):
    """How the units can be read.

    Attributes:
        has_small_units: Whether a window takes units whole, and not some rows of each.
        most_open: How many units there is memory to have open, if that is less than one a lane.
        is_cached: Whether a host keeps the rows that it has read.
    """

    medium: Medium = Medium.DISK
    has_small_units: bool = False
    most_open: int | None = None
    is_cached: bool = False


class Origin(NamedTuple):
    """What makes the rows, and so whether they will be the same when they are read again.

    Attributes:
        content_key: Text that changes whenever the data does, or `None` if there is none.
        made_by: The transforms that the rows have been through.
        code: The users' Python code that runs for them.
        repeats_itself: Whether every pass holds the same examples, unless that code draws numbers.
        shards_itself: Whether that code gives each host its share by itself.
        needs_python: Why only Python can make them, or `None` if TensorFlow can too.
    """

    content_key: str | None = None
    made_by: Sequence[object] = ()
    code: Sequence[UserCode] = ()
    repeats_itself: bool = True
    shards_itself: bool = False
    needs_python: str | None = "it is read in Python"


class Units(NamedTuple):
    """For each unit in stored order: its size in any one measure, and the id at which it begins."""

    weights: np.ndarray
    first_ids: np.ndarray

    @classmethod
    def of(cls, weights: Sequence[int]) -> "Units":
        """Units whose rows have the ids from `first_id(unit)` on."""
        return cls(np.array(weights, np.int64), first_id(np.arange(len(weights), dtype=np.int64)))


class ReadOptions(NamedTuple):
    """What one reading is for.

    Attributes:
        block_rows: About how many rows a task gives.
        shard: Whose share is read.
        hosts: How many hosts take their examples from what is read.
        is_counting: Whether only the rows' ids are wanted.
        has_epochs: Whether more than one pass is read, so that a count must hold for all.
    """

    block_rows: int = 1024
    shard: Shard = Shard()
    hosts: int = 1
    seed: int = 0
    epoch: int = 0
    is_counting: bool = False
    has_epochs: bool = False


class Flow(NamedTuple):
    """How many rows a transform has taken and given so far."""

    transform: Any
    taken: int
    given: int


class Run(NamedTuple):
    """Rows that are decoded together.

    Attributes:
        parts: A source's pieces of rows, or a mixture's run for each of its members.
        owners: In a mixture, the member that each row is from.
        seed: For the members' own preprocessing.
    """

    size: int
    parts: list[Any]
    owners: Any = None
    seed: int = 0


class Input(abc.ABC):
    """A source, or a mixture of them.

    Attributes:
        class_names: The names of the classes, by stored key.
    """

    decoder: DecoderFacts
    size: Size
    access: Access = Access()
    origin: Origin = Origin()
    class_names: Mapping[str, Sequence[str]] = {}

    @property
    def schema(self) -> Schema:
        return self.decoder.schema

    @property
    def row_bytes(self) -> int:
        """About the size of a decoded example, or of a stored one if that is larger."""
        return max(self.decoder.row_bytes, self.size.example_bytes)

    @property
    @abc.abstractmethod
    def is_slow_to_fetch(self) -> bool:
        """Whether users' Python code runs for its rows after the shuffle."""

    @property
    @abc.abstractmethod
    def executor(self) -> Executor:
        """The one for the tasks that read and fetch its rows."""

    @abc.abstractmethod
    def decoded(self, run: Run) -> list[Stack]:
        """Of a run that is fetched. Raises `DataError` for the first row that has a fault."""

    @abc.abstractmethod
    def place_in(self, run: Run, row: int) -> str:
        """Where a row is stored, in words."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A digest of the data's sizes and of samples of it, the same on every host."""

    def identity(self) -> object:
        """The data's names and sizes in plain values. Release 0.1 knew data by these alone."""
        return self.fingerprint()

    @abc.abstractmethod
    def arrangement(self) -> object:
        """In plain values, all else about it that decides the order."""

    @abc.abstractmethod
    def first_faults(self) -> Iterator[Mismatch]:
        """The faults of the first few examples."""

    @abc.abstractmethod
    def stored_sources(self) -> Iterator[tuple[str, "Source"]]:
        """The sources within any mixtures and stages, each with the words that place it."""

    def flows(self) -> Iterator[Flow]:
        return iter(())


class Source(Input):
    """A list of units, each of which can be read from its beginning.

    A subclass sets `decoder` and `size`, and writes `list_units`, `count`, `read`
    and `fingerprint`.

    Attributes:
        is_lazy: Whether its rows only stand for values until they are fetched.
        reads_in_any_order: Whether its rows are only numbers until they are fetched, so that `read`
            can as well take shuffled units, and keep their order.
        reads_windows_whole: Whether its units are counted, and so quick to read that one task may
            as well read a whole window and shuffle it.
        kept_pixels: Where decoded images may be kept for later epochs.
    """

    decoder: Decoder
    is_lazy = False
    reads_in_any_order = False
    reads_windows_whole = False
    kept_pixels: KeptPixels | None = None

    @abc.abstractmethod
    def list_units(self) -> Units: ...

    @abc.abstractmethod
    def count(self, options: ReadOptions) -> np.ndarray | None:
        """The rows in each unit, or `None` if only reading them as a run does would tell."""

    @abc.abstractmethod
    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        """Tasks that give the rows of these units, in stored order.

        What is left to the tasks runs on all cores, even if there is only one unit.
        """

    def split(self, window: int) -> "Source":
        """The same rows in units that are small enough to fill such a window, if that can be."""
        return self

    def divided(self, share: Callable[["Source"], "Source"]) -> "Source":
        """One host's share of it."""
        return share(self)

    def load(self, options: ReadOptions) -> None:
        """Does what takes long before the first row, so that it is not done as the graph runs."""
        return

    def fetch(self, rows: Rows) -> Rows:
        """Rows may stand for values that are quick to look up. Then only they are shuffled."""
        return rows

    def content(self) -> Content | None:
        """The way to an exact digest. Without one, the data is known by its `fingerprint`."""
        return None

    def place(self) -> str | None:
        """A digest of where it lies, which stays when its rows are corrected."""
        return None

    def seems_to_repeat(self) -> bool:
        """Whether reading a unit twice gives the same rows in the same order, as it should."""
        return True

    @functools.cached_property
    def units(self) -> Units:
        return self.list_units()

    @property
    def window(self) -> int:
        """How many rows are shuffled together by default."""
        return window_examples(self.size.example_bytes, self.size.stored_bytes)

    @property
    def block_rows(self) -> int:
        """How many rows are worth a task."""
        if self.access.medium is Medium.GENERATOR:
            return max(min(_GENERATED_ROWS, _GENERATED_BYTES // self.size.example_bytes), 1)
        return max(min(_BLOCK_ROWS, _BLOCK_BYTES // self.size.example_bytes), 1)

    @property
    def is_slow_to_fetch(self) -> bool:
        return self.is_lazy and bool(self.origin.code)

    @property
    def executor(self) -> Executor:
        if self.access.medium is Medium.STORE:
            return Executor(REQUESTS_AT_ONCE)
        if any(each.workers for each in self.origin.code):
            return Executor()
        if any(each.turns for each in self.origin.code):  # Its tasks would hold threads up.
            return Executor(0)
        size = max(self.size.stored_bytes, (self.size.examples or 0) * self.row_bytes)
        if self.access.medium is Medium.GENERATOR or size < _BYTES_WORTH_THREADS:
            return Executor(0)
        return Executor()

    def scan(
        self, options: ReadOptions, finish: Callable[[Rows], Any] = lambda rows: rows
    ) -> Iterator[Any]:
        """What `finish` makes of each block of one pass in stored order."""

        def finished(task: Task) -> list[Any]:
            rows = task()
            if len(rows):
                return [finish(rows)]
            return []

        streams = self.streams(np.arange(len(self.units.weights)), options)
        wrapped = ((functools.partial(finished, task) for task in each) for each in streams)
        return (result for results in self.run(wrapped, options) for result in results)

    def streams(self, units: np.ndarray, options: ReadOptions) -> Iterator[Iterator[Task]]:
        """The tasks for these units, in groups that can be read side by side."""
        edges = np.arange(1, len(units))
        weights = self.units.weights
        if self.access.has_small_units and self.access.medium is not Medium.STORE:
            in_a_block = self._weight_of_a_row * options.block_rows
            edges = np.flatnonzero(np.diff((np.cumsum(weights[units]) - 1) // in_a_block)) + 1
        return (self.read(group, options) for group in np.split(units, edges) if len(group))

    def run(self, streams: Iterable[Iterable[Any]], options: ReadOptions) -> Iterator[Any]:
        """The results of such groups of tasks, in order."""
        executor = self.executor
        size = options.block_rows * self.size.example_bytes
        rows = self.units.weights.max(initial=0) / self._weight_of_a_row
        held = min(rows, _BLOCKS_IN_A_STREAM * options.block_rows) * self.size.example_bytes
        most = min(len(self.units.weights), int(MOST_BYTES / max(held, 1)))
        tasks = executor.chain("read", streams, size, max(most, 1))
        return executor.run("read", tasks, size)

    def decoded(self, run: Run) -> list[Stack]:
        return self.decoder.stacks(run.parts)

    def place_in(self, run: Run, row: int) -> str:
        return self.decoder.stored.place(run.parts, row)

    def faults(self, rows: Rows) -> list[tuple[int, Mismatch]]:
        """All that are wrong with these rows, each with its row."""
        if not len(rows):
            return []
        return self.decoder.stored.checked([self.fetch(rows)])[1]

    def first_faults(self) -> Iterator[Mismatch]:
        for task in self.read(np.zeros(1, np.int64), ReadOptions(_ROWS_CHECKED)):
            return (fault for _, fault in self.faults(task()[:_ROWS_CHECKED]))
        return iter(())

    def arrangement(self) -> object:
        return [self.units.weights.tolist(), self.size.example_bytes]

    def stored_sources(self) -> Iterator[tuple[str, "Source"]]:
        yield "", self

    @functools.cached_property
    def _weight_of_a_row(self) -> float:
        return max(int(self.units.weights.sum()), 1) / (self.size.examples or 2**62)


class Wrapper(Source):
    """A source that passes on the rows of another, and is known by that one."""

    def __init__(self, inner: Source) -> None:
        self.inner = inner
        self.decoder = inner.decoder
        self.is_lazy = inner.is_lazy
        self.class_names = inner.class_names
        self.kept_pixels = inner.kept_pixels

    def over(self: _W, inner: Source) -> _W:
        """Itself around the same data in other units. What it has cached is left behind."""
        other = copy.copy(self)
        kind = type(self)
        for name in vars(self):
            if isinstance(getattr(kind, name, None), functools.cached_property):
                delattr(other, name)
        other.inner = inner
        return other

    @functools.cached_property
    def size(self) -> Size:  # type: ignore[override]
        return self._size_from(self.inner.size)

    @functools.cached_property
    def access(self) -> Access:  # type: ignore[override]
        return self._access_from(self.inner.access)

    @functools.cached_property
    def origin(self) -> Origin:  # type: ignore[override]
        return self._origin_from(self.inner.origin)

    def _size_from(self, inner: Size) -> Size:
        return inner

    def _access_from(self, inner: Access) -> Access:
        return inner

    def _origin_from(self, inner: Origin) -> Origin:
        return inner

    @property
    def window(self) -> int:
        return self.inner.window

    @property
    def block_rows(self) -> int:
        return self.inner.block_rows

    def list_units(self) -> Units:
        return self.inner.units

    def count(self, options: ReadOptions) -> np.ndarray | None:
        return self.inner.count(options)

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        return self.inner.read(units, options)

    def split(self, window: int) -> Source:
        return self.over(self.inner.split(window))

    def load(self, options: ReadOptions) -> None:
        self.inner.load(options)

    def fetch(self, rows: Rows) -> Rows:
        return self.inner.fetch(rows)

    def seems_to_repeat(self) -> bool:
        return self.inner.seems_to_repeat()

    def first_faults(self) -> Iterator[Mismatch]:
        return self.inner.first_faults()

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def identity(self) -> object:
        return self.inner.identity()

    def arrangement(self) -> object:
        return self.inner.arrangement()

    def stored_sources(self) -> Iterator[tuple[str, Source]]:
        return self.inner.stored_sources()

    def flows(self) -> Iterator[Flow]:
        return self.inner.flows()


def with_epochs(tasks: Iterator[Task], options: ReadOptions) -> Iterator[Task]:
    """The same rows with the column `EPOCH`, for what is seeded after the shuffle."""

    def marked(task: Task) -> Rows:
        return with_epoch(task(), options.epoch)

    return (functools.partial(marked, task) for task in tasks)


def flows_from_now(data: Input) -> Callable[[], list[Flow]]:
    """A function that tells how many rows the transforms have taken and given since this call."""

    def totals() -> dict[Any, np.ndarray]:
        found: dict[Any, np.ndarray] = {}
        for transform, *counts in data.flows():  # One of a mixture runs on each member.
            found[transform] = np.add(found.get(transform, 0), counts)
        return found

    before = totals()
    return lambda: [Flow(x, *(counts - before[x]).tolist()) for x, counts in totals().items()]
