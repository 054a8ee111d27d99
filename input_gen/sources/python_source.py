"""Examples that Python code yields. They are stacked into blocks before TensorFlow sees them."""

import copy
import itertools
import logging
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.pipeline.order import Order, Parts, ReadSlice
from input_gen.pipeline.seeds import derive
from input_gen.pipeline.shard import Shard, Slice, share_of
from input_gen.pipeline.source import PartedSource, StoredRows
from input_gen.records import fingerprints
from input_gen.records.blocks import ID, RECORD, Block, first_id, split_id
from input_gen.records.generators import from_generator
from input_gen.records.graphs import eagerly, require
from input_gen.records.lookup import Lookup
from input_gen.records.packing import Packer, encoded_keys, object_array, value_bytes
from input_gen.records.sizes import PROBE_BYTES, revised_size
from input_gen.sources.python_reader import Reader
from input_gen.specs.errors import DataError, Mismatch, SpecError, listing
from input_gen.specs.schema import Columns, Schema, flatten_pair, stored_name
from input_gen.specs.structure import MOST_LEVELS
from input_gen.specs.values import as_pair

_FAULT = "fault"
"""A column with the kind, key and problem of each row that could not be packed, else nothing."""
_SEPARATOR = "\x1f"
_SAMPLE_EXAMPLES, _LEAST_FROM_A_PART = 256, 8
_MORE_TRIES, _SECONDS_FOR_MORE_TRIES = 30, 2
_log = logging.getLogger("input_gen")
_IMMUTABLE = (np.number, int, float, str, bytes, np.bool_, type(None))
_Row = list[Any] | Mismatch
"""An example's values in the order of the specs, or the reason why it has none."""


class PythonSource(PartedSource):
    def __init__(self, reader: Reader, schema: Schema) -> None:
        self._reader, self._has_warned = reader, False
        self._lookup = Lookup(schema, reader.first[1])
        row = next(self._examples([reader.first[1]], ""), [])
        first = {} if isinstance(row, Mismatch) else dict(zip(schema.specs, row, strict=False))
        self._first_digest = fingerprints.of_values(list(first.values())) if first else None
        self._packer = Packer(schema.specs, encoded_keys(schema.specs, first))
        self._size = 1 if reader.parts is None else len(reader.parts)
        with eagerly():
            declared = [reader.count(part) for part in reader.parts or [None]]
        self._declared = None if None in declared else [int(count or 0) for count in declared]
        total = self._declared and sum(self._declared)
        size = value_bytes(first)
        if self._packer.has_records or any(s.dtype == tf.string for s in schema.specs.values()):
            rows = self._sample(reader.first[0], _SAMPLE_EXAMPLES, PROBE_BYTES) or []
            size = revised_size(size, [row_bytes for _, row_bytes in rows])
        parts = Parts(self._declared or [1] * self._size, size, total or None, in_parallel=False)
        super().__init__(schema, reader.mode, parts)
        self.needs_python = "its examples come from Python code"
        self.repeats_itself = "seed" not in reader.wanted
        self._shards_itself = "shard" in reader.wanted
        self.cuts_own_blocks = reader.batched and not self._packer.has_records
        self.seems_endless = reader.seems_endless

    def share(self, shard: Shard) -> list[Slice]:
        return share_of(self.parts.weights, Shard() if self._shards_itself else shard)

    def part_reader(self, order: Order, block_size: int) -> ReadSlice:
        signature = {
            **self._packer.signature,
            ID: tf.TensorSpec([None], tf.int64),
            _FAULT: tf.TensorSpec([None], tf.string),
        }

        share = {piece.part: piece for piece in self.share(order.shard)}
        barren: set[int] = set()

        def blocks(part: np.ndarray, epoch: np.ndarray) -> Iterator[Block]:
            good = yield from self._blocks(int(part), int(epoch), order, block_size)
            if order.epochs is None:  # An endless stream of nothing would hang.
                (barren.discard if share[int(part)].size(good) else barren.add)(int(part))
                if len(barren) == len(share):
                    raise DataError(
                        f"{self._reader.name} yields no good example for host {order.shard.index} "
                        "in a whole epoch. It must start afresh each time that it is called."
                    )

        return lambda *args: from_generator(blocks, signature, args)

    def part_counts(self, parts: Sequence[int]) -> list[int] | None:
        if self._shards_itself:
            return None
        if self._declared:
            return [self._declared[part] for part in parts]
        if self._reader.parts is None or not self.repeats_itself:
            return None
        counted = self._reader.counted
        for part in set(parts) - counted.keys():
            with eagerly():
                items = self._reader.open(part, Shard(), 0)
                counted[part] = sum(1 for _ in self._examples(items, self._place(part)))
        return [counted[part] for part in parts]

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        block = require(tf.equal(block[_FAULT], ""), block, "an example does not match its specs")
        return self._packer.unpack(block, seed if self.is_random else None)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for row, (row_id, text) in enumerate(zip(block[ID], block[_FAULT], strict=True)):
            found = (
                [Mismatch(*text.decode().split(_SEPARATOR))]
                if text
                else self._packer.faults(block, row)
            )
            yield from ((row, fault.at(self._place_of_row(row_id))) for fault in found)

    def first_faults(self) -> Iterator[Mismatch]:
        part, item = self._reader.first
        for example in itertools.islice(self._examples([item], self._place(part)), 1):
            block = {**self._pack([example]), ID: [first_id(part)]}
            yield from (fault for _, fault in self.faults(block))

    def identity(self) -> object:
        return f"{self._reader.name} in {self._size} parts"

    def fingerprint(self) -> str:
        parts = fingerprints.spread(self._size, fingerprints.MOST_FILES)
        count = max(_SAMPLE_EXAMPLES // len(parts), _LEAST_FROM_A_PART)

        def samples() -> list[Any]:
            return [self._sample(part, count, PROBE_BYTES // len(parts)) for part in parts]

        found = samples()
        # Code that yields other values at each call can be known only by its name and its sizes.
        repeats = None not in found and found == samples() and self._always_starts_alike()
        content = found if repeats else self._reader.name
        return fingerprints.of_values(self._size, self._declared, content)

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        rows = block[ID]
        records = block.get(RECORD, [b""] * len(rows))
        yield StoredRows(self._packer.parser, records, lambda at: self._place_of_row(rows[at]))

    def _always_starts_alike(self) -> bool:
        """Tries some more times, as code that only shuffles two files often repeats by chance."""
        deadline, part = time.monotonic() + _SECONDS_FOR_MORE_TRIES, self._reader.first[0]
        tries = itertools.takewhile(lambda _: time.monotonic() < deadline, range(_MORE_TRIES))
        return all(self._sample(part, 1, PROBE_BYTES) is not None for _ in tries)

    def _sample(self, part: int, count: int, room: int) -> list[tuple[str, int]] | None:
        """The digest and the size of a part's first examples, or `None` if those never repeat."""
        found: list[tuple[str, int]] = []
        with eagerly():
            rows = self._examples(self._reader.open(part, Shard(), 0), self._place(part))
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
                if (room := room - found[-1][1]) <= 0:
                    break
        return found

    def _place_of_row(self, row_id: int) -> str:
        part, index = split_id(int(row_id))
        return f"{self._place(part)}, example {index}"

    def _place(self, part: int) -> str:
        parts = self._reader.parts
        return (
            self._reader.name
            if parts is None
            else f"{self._reader.name}, part {parts[part]!s:.200}"
        )

    def _blocks(
        self, part: int, epoch: int, order: Order, size: int
    ) -> Generator[Block, None, int]:
        """Yields a part's blocks, and returns how many good examples they held."""
        items = self._reader.open(part, order.shard, derive(order.seed, "generator", epoch, part))
        if self._reader.described:
            items = self._noting_new_keys(items, self._reader.described)
        count = good = 0
        for block in self._packed(items, self._place(part), size):
            rows = len(block[_FAULT])
            yield {**block, ID: first_id(part) + np.arange(count, count + rows, dtype=np.int64)}
            count, good = count + rows, good + block[_FAULT].tolist().count(b"")
        if self._declared and not self._shards_itself and count != self._declared[part]:
            raise DataError(
                f"{self._place(part)} has {count} examples, but count_examples says "
                f"{self._declared[part]}. Resuming depends on the two being equal."
            )
        return good

    def _noting_new_keys(self, items: Iterable[Any], described: Schema) -> Iterator[Any]:
        """The same items. It warns of keys that the specs lack, as the first example did."""
        most = [len(x) if isinstance(x, Mapping) else 0 for x in as_pair(self._reader.first[1])]
        for item in items:
            for side, values in enumerate(as_pair(item)):
                if type(values) is dict and len(values) > most[side]:
                    most[side] = len(values)
                    new = flatten_pair(*as_pair(item)).keys() - described.paths.values()
                    if new and not self._has_warned:
                        self._has_warned = True
                        _log.warning(
                            "%s yields %s, which its first example lacks, so that is left out. "
                            "To read it, set feature_spec and label_spec, with a default.",
                            self._reader.name,
                            listing(map(stored_name, new)),
                        )
            yield item

    def _packed(self, items: Iterable[Any], place: str, size: int) -> Iterator[Block]:
        if not self._reader.batched or self._packer.has_records:
            examples = self._examples(items, place)
            while chunk := list(itertools.islice(examples, size)):
                yield self._pack(chunk)
            return
        for item in items:
            batch = {key: _snapshot(x) for key, x in self._batch(item, place).items()}
            if len(next(iter(batch.values()))):
                try:
                    yield _with_faults(self._packer.pack(batch))
                except Mismatch:
                    yield self._pack(list(self._examples([item], place)))

    def _examples(self, items: Iterable[Any], place: str) -> Iterator[_Row]:
        """Each example's own copy of its values, as the user may refill one buffer."""
        for item in items:
            if self._reader.batched:
                rows: Iterable[Any] = zip(*self._batch(item, place).values(), strict=True)
            else:
                rows = (self._lookup.row(item),)
            for row in rows:
                copied, fault = [], None
                for value in row:
                    if type(value) is np.ndarray:
                        value = value.copy()
                    elif value is None:
                        fault = self._lookup.first_missing(item)
                    elif not isinstance(value, _IMMUTABLE):
                        value = _snapshot(value)
                    copied.append(value)
                yield fault or copied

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

    def _pack(self, examples: list[_Row]) -> Block:
        try:
            for example in examples:
                if isinstance(example, Mismatch):
                    raise example
            columns = zip(self._packer.specs, zip(*examples, strict=True), strict=True)
            return _with_faults(self._packer.pack(dict(columns)))
        except Mismatch as fault:
            if len(examples) == 1:
                text = _SEPARATOR.join((fault.kind, fault.key, fault.problem))
                return _with_faults(self._packer.blank(), text.encode())
        rows = [self._pack([example]) for example in examples]
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def _with_faults(block: Block, text: bytes = b"") -> Block:
    return {**block, _FAULT: object_array([text] * len(next(iter(block.values()))))}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def _snapshot(value: Any, level: int = 0) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, list | tuple):
        if level == MOST_LEVELS:
            raise SpecError(f"Lists may nest {MOST_LEVELS} deep, but an example's go deeper.")
        return [_snapshot(item, level + 1) for item in value]
    return np.array(value) if hasattr(value, "__array__") else copy.copy(value)
