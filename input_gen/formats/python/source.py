"""Examples that Python code yields."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.engine.columns.from_python import value_bytes
from input_gen.engine.conversion import ValueConverter, Values, encoded_keys
from input_gen.engine.rows import first_id, split_id
from input_gen.engine.source import (
    Access,
    Medium,
    Origin,
    ReadOptions,
    Size,
    Source,
    Task,
    Units,
)
from input_gen.engine.tasks import Ready
from input_gen.engine.workers.user_code import watching_draws
from input_gen.engine.workers.work import IMMUTABLE
from input_gen.errors import DataError, Mismatch
from input_gen.formats.python.reader import Reader
from input_gen.io import fingerprints
from input_gen.lazy import eagerly
from input_gen.order.seeds import derive
from input_gen.order.shares import Shard
from input_gen.order.sizes import PROBE_BYTES, revised_size
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import example_shape
from input_gen.specs.lookup import KnownKeys, Lookup
from input_gen.specs.schema import Schema

_SAMPLE_EXAMPLES = 256
_LEAST_FROM_A_PART = 8
_MORE_TRIES = 16
_PLAIN = (np.ndarray, np.generic, int, float, str, bytes)
_AS_THEY_ARE = IMMUTABLE - {type(None)} | {np.ndarray, list}
_Row = Sequence[Any] | Mismatch
"""An example's values in the order of the specs, or the reason why it has none."""


class PythonSource(Source):
    """`inferred` names those of the features and the labels that the user has no specs for."""

    def __init__(self, reader: Reader, schema: Schema, inferred: Collection[str]) -> None:
        self._reader = reader
        self._known = reader.described and KnownKeys(reader.name, reader.described, inferred)
        self._lookup = Lookup(schema, reader.first[1])
        row = next(self._examples([reader.first[1]], ""), [])
        first = {} if isinstance(row, Mismatch) else dict(zip(schema.specs, row, strict=False))
        self._first_digest = fingerprints.of_values(list(first.values())) if first else None
        encoded = encoded_keys(schema.specs, first)
        self._converter = ValueConverter(schema, reader.function.mode, self._place_of_row, encoded)
        self.decoder = self._converter.decoder
        self._size = 1 if reader.parts is None else len(reader.parts)
        with eagerly():
            declared = [reader.count(part) for part in reader.parts or [None]]
        self._declared = None if None in declared else [int(count or 0) for count in declared]
        size = value_bytes(first)
        specs = schema.specs.values()
        is_fixed = all(s.dtype != dtypes.string and None not in example_shape(s) for s in specs)
        if self.decoder.has_images or not is_fixed:
            rows = self._sample(reader.first[0], _SAMPLE_EXAMPLES, PROBE_BYTES) or []
            size = revised_size(size, [row_bytes for _, row_bytes in rows])
        self.size = Size(size, sum(self._declared or ()) or None)
        self.access = Access(Medium.GENERATOR)
        self.origin = Origin(
            needs_python="its examples come from Python code",
            code=[reader.code],
            repeats_itself="seed" not in reader.function.wanted,
            shards_itself="shard" in reader.function.wanted,
        )

    def list_units(self) -> Units:
        return Units.of(self._declared or [1] * self._size)

    def count(self, options: ReadOptions) -> np.ndarray | None:
        if self.origin.shards_itself:
            return None
        if self._declared:
            return self.units.weights
        if self._reader.parts is None or not self.origin.repeats_itself:
            return None
        counted = [self._count_part(part, _seed_of(part, options)) for part in range(self._size)]
        counts, draws = zip(*counted, strict=True)
        if options.has_epochs and any(draws):  # Those may decide how many examples there are.
            return None
        return np.array(counts)

    def _count_part(self, part: int, seed: int) -> tuple[int, bool]:
        counted = self._reader.counted
        if (part, seed) not in counted:
            with eagerly(), watching_draws(self.origin.code) as draws:
                items = self._reader.open(part, Shard(), seed)
                count = sum(1 for _ in self._examples(items, self._reader.place(part)))
            counted[part, seed] = count, draws.seen
        return counted[part, seed]

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        for part in units.tolist():
            items = self._reader.open(part, options.shard, _seed_of(part, options))
            count = 0
            for size, values in self._in_blocks(
                items, self._reader.place(part), options.block_rows
            ):
                ids = first_id(part) + np.arange(count, count + size, dtype=np.int64)
                count += size
                yield Ready(self._converter.rows(ids, values))
            if self._declared and not self.origin.shards_itself and count != self._declared[part]:
                raise DataError(
                    f"{self._reader.place(part)} has {count} examples, but count_examples says "
                    f"{self._declared[part]}. Resuming depends on the two being equal."
                )

    def first_faults(self) -> Iterator[Mismatch]:
        part, item = self._reader.first
        for example in itertools.islice(self._examples([item], self._reader.place(part)), 1):
            rows = self._converter.rows(np.array([first_id(part)]), self._values_of([example]))
            yield from (fault for _, fault in self.faults(rows))

    def identity(self) -> object:
        return f"{self._reader.name} in {self._size} parts"

    def fingerprint(self) -> str:
        parts = fingerprints.spread(self._size, fingerprints.MOST_FILES)
        # Code that yields other values at each call can be known only by its name and its sizes.
        content = self._lasting_samples(parts) or self._reader.name
        return fingerprints.of_values(self._size, self._declared, content)

    def seems_to_repeat(self) -> bool:
        return self._repeats

    @functools.cached_property
    def _repeats(self) -> bool:
        return self._lasting_samples([self._reader.first[0]]) is not None

    def _lasting_samples(self, parts: Sequence[int]) -> list[Any] | None:
        """The first examples of these parts, unless they change from call to call."""
        count = max(_SAMPLE_EXAMPLES // len(parts), _LEAST_FROM_A_PART)

        def samples(variant: int) -> list[Any]:
            return [self._sample(x, count, PROBE_BYTES // len(parts), variant) for x in parts]

        found = samples(0)
        if None in found or found != samples(1) or not self._always_starts_alike():
            return None
        return found

    def _always_starts_alike(self) -> bool:
        """Tries some more times, as code that only shuffles two files often repeats by chance."""
        known = self._reader.starts_alike
        mode = self._reader.function.mode
        part = self._reader.first[0]
        if mode not in known:
            tries = (self._sample(part, 1, PROBE_BYTES, variant) for variant in range(_MORE_TRIES))
            known[mode] = all(each is not None for each in tries)
        return known[mode]

    def _sample(
        self, part: int, count: int, room: int, variant: int = 0
    ) -> list[tuple[str, int]] | None:
        """The digest and the size of a part's first examples, or `None` if those never repeat."""
        found: list[tuple[str, int]] = []
        with eagerly():
            items = self._reader.open(part, Shard(), 0, variant)
            rows = self._examples(items, self._reader.place(part))
            for row in itertools.islice(rows, count):
                values = [] if isinstance(row, Mismatch) else row
                found.append((fingerprints.of_values(values), value_bytes(dict(enumerate(values)))))
                # Such code may be draining a queue, so no more is taken from it.
                if (
                    len(found) == 1
                    and part == self._reader.first[0]
                    and self._first_digest not in (None, found[0][0])
                ):
                    return None
                room = room - found[-1][1]
                if room <= 0:
                    break
        return found

    def _place_of_row(self, row_id: int) -> str:
        part, index = split_id(row_id)
        return f"{self._reader.place(part)}, example {index}"

    def _in_blocks(
        self, items: Iterable[Any], place: str, size: int
    ) -> Iterator[tuple[int, Callable[[slice], Values]]]:
        """Each block's size, and the way to the values of some of its rows."""
        if not self._reader.batched:
            items = iter(items)
            for some in iter(lambda: list(itertools.islice(items, size)), []):
                yield len(some), self._values_of_items(some, place)
            return
        if self._known:
            items = map(self._known.check, items)
        if self.decoder.has_images:
            examples = self._examples(items, place)
            while block := list(itertools.islice(examples, size)):
                yield len(block), self._values_of(block)
            return
        for item in items:
            batch = {key: _as_array(x) for key, x in self._batch(item, place).items()}
            count = len(next(iter(batch.values())))
            if count:
                yield count, functools.partial(self._values_in, batch, item)

    def _values_of_items(self, items: list[Any], place: str) -> Callable[[slice], Values]:
        if self._known:
            self._known.check_all(items)
        columns = self._lookup.columns(items)
        if columns and all(_AS_THEY_ARE.issuperset(map(type, x)) for x in columns.values()):
            return lambda own: {key: column[own] for key, column in columns.items()}
        return self._values_of(list(self._examples(items, place)))

    def _values_of(self, examples: list[_Row]) -> Callable[[slice], Values]:
        def values(own: slice) -> Values:
            for fault in (each for each in examples[own] if isinstance(each, Mismatch)):
                raise fault
            return dict(zip(self._converter.specs, zip(*examples[own], strict=True), strict=True))

        return values

    def _values_in(self, batch: Values, item: Any, own: slice) -> Values:
        is_absent = any(column[0] is None for column in batch.values())
        if is_absent and (fault := self._lookup.first_missing(item)):
            raise fault
        return {key: column[own] for key, column in batch.items()}

    def _examples(self, items: Iterable[Any], place: str) -> Iterator[_Row]:
        for item in items:
            if self._reader.batched:
                rows: Iterable[Any] = zip(*self._batch(item, place).values(), strict=True)
            else:
                rows = (self._lookup.row(item),)
            for row in rows:
                values = []
                fault = None
                for value in row:
                    if value is None:
                        fault = self._lookup.first_missing(item)
                    values.append(_as_array(value))
                yield fault or values

    def _batch(self, item: Any, place: str) -> dict[str, Any]:
        columns = self._lookup.values(item)
        present = [x for x in columns.values() if x is not None]
        lengths = {len(x) if _is_sequence(x) else -1 for x in present} or {1}
        if len(lengths) > 1 or -1 in lengths:
            raise DataError(
                f"{place or self._reader.name}: with batched=True, every value needs a first axis "
                "of the same length. If it yields single examples, leave batched out."
            )
        absent = [None] * lengths.pop()
        return {key: absent if x is None else x for key, x in columns.items()}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def _seed_of(part: int, options: ReadOptions) -> int:
    return derive(options.seed, "generator", options.epoch, part)


def _as_array(value: Any) -> Any:
    """A column of pandas as an array. All else is plain already."""
    if isinstance(value, _PLAIN) or not hasattr(value, "__array__"):
        return value
    return np.array(value)
