"""TFRecord files as a source. Each file is a part."""

import contextlib
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from input_gen.pipeline.batch import first_failure
from input_gen.pipeline.order import Order, Parts, ReadSlice
from input_gen.pipeline.shard import Shard, Slice, share_of
from input_gen.pipeline.source import PartedSource, Source, StoredRows
from input_gen.records import fingerprints
from input_gen.records.blocks import ID, RECORD, Block, row_count, split_id
from input_gen.records.counts import count_records, files_digest
from input_gen.records.cutter import IS_CUT, choose_cutter
from input_gen.records.diagnose import diagnose, has_empty_list
from input_gen.records.files import DAMAGE_MARK, FRAME_BYTES, RecordFile
from input_gen.records.parse import Parser, has_dense_defaults
from input_gen.records.reader import BlockReader, stays_here
from input_gen.records.record_set import RecordSet
from input_gen.records.sizes import PROBE_BYTES, revised_size
from input_gen.records.splitter import is_worth_splitting
from input_gen.records.streams import read_pieces, read_records
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.schema import Columns, Schema, Specs, with_storage_of

_FILES_LOOKED_AT, _RECORDS_LOOKED_AT, _BYTES_LOOKED_AT = 4, 16, 2**20
_RECORDS_CHECKED = 3
_BYTES_QUICK_TO_COUNT = 2**22


class RecordSource(PartedSource):
    """Reads a record set by a schema. Where the specs are silent, the set says how it is stored.

    Args:
        mark_damage: Whether the unreadable rest of a file is one bad record, and not an error.
    """

    def __init__(
        self,
        records: RecordSet,
        schema: Schema,
        mode: str,
        *,
        mark_damage: bool = False,
        make_parser: Callable[[Specs], Parser] = Parser,
    ) -> None:
        stored = records.specs_by_name()
        schema = schema.map(lambda _, spec: with_storage_of(spec, stored.get(str(spec.name))))
        self.records, self.files, self._mark_damage = records, records.files, mark_damage
        self._sample = _sample(self.files)
        local = stays_here(self.files, mark_damage=mark_damage)
        super().__init__(
            schema, mode, _measure(self.files, [row[2] for row in self._sample], local)
        )
        self.parser = make_parser(schema.specs)
        if type(self.parser) is Parser and has_dense_defaults(schema.specs):
            quick = Parser(schema.specs, dense_defaults=True)
            if not any(has_empty_list(record, schema.specs) for _, _, record in self._sample):
                self.shortcut = functools.partial(self._decode_with, quick)
        self._cutter = None
        if type(self.parser) is Parser and is_worth_splitting(self.files, self.parts.example_bytes):
            by_file = itertools.groupby(self._sample, key=lambda row: row[0])
            samples = {file: [record for _, _, record in rows] for file, rows in by_file}
            self._cutter = choose_cutter(schema.specs, samples)
        self.content_key = files_digest(self.files)
        self.class_names = dict(records.class_names)

    def share(self, shard: Shard) -> list[Slice]:
        # Bytes are a poor measure of few records, or of files that are compressed differently.
        is_small = sum(file.size for file in self.files) < _BYTES_QUICK_TO_COUNT
        is_mixed = len({bool(file.compression) for file in self.files}) > 1
        if shard.count > 1 and (is_small or is_mixed):
            return share_of(self.part_counts(range(len(self.files))), shard)
        return super().share(shard)

    def part_reader(self, order: Order, block_size: int) -> ReadSlice:
        reader = BlockReader(
            self.files,
            self.parts.example_bytes,
            cutter=self._cutter,
            mark_damage=self._mark_damage,
            portable=order.portable,
        )
        return lambda part, _: reader.read(part, block_size)

    def part_counts(self, parts: Sequence[int]) -> list[int]:
        files = [self.files[part] for part in parts]
        return count_records(files, self.parts.example_bytes, mark_damage=self._mark_damage)

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        return self._decode_with(self.parser, block, seed)

    def decodes_like(self, other: Source) -> bool:
        return (
            isinstance(other, RecordSource)
            and type(self.parser) is type(other.parser) is Parser
            and self.schema.specs == other.schema.specs
            and (self._cutter is None) == (other._cutter is None)
        )

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for row, (row_id, record) in enumerate(zip(block[ID], block[RECORD], strict=True)):
            if IS_CUT in block and block[IS_CUT][row]:
                continue
            for fault in diagnose(record, self.parser):
                yield row, fault.at(self._place(row_id))

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        specs = list(self.parser.specs.items())
        paths, skips = (tf.constant([getattr(f, x) for f in self.files]) for x in ("path", "skip"))
        texts = tf.constant(
            [
                f": feature {spec.name} does not match its spec, {spec.dtype.name} of shape "
                f"{spec.shape}. `input-gen validate` tells why."
                for _, spec in specs
            ]
        )

        def parse_one_key(which: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            def branch(key: str, spec: Any) -> Any:
                parser = Parser({key: spec}, convert_images=self.parser.convert_images)
                return lambda: tf.raw_ops.Size(input=parser(records)[key])

            return tf.switch_case(tf.cast(which, tf.int32), [branch(*pair) for pair in specs])

        def blame_a_row(which: tf.Tensor) -> tf.data.Dataset:
            def message(row: tf.Tensor) -> tf.Tensor:
                part, index = split_id(block[ID][row])
                number = tf.as_string(index + tf.cast(skips[part], tf.int64))
                return tf.strings.join([paths[part], ", record ", number, texts[which]])

            rows = first_failure(
                row_count(block), lambda n: parse_one_key(which, block[RECORD][n : n + 1])
            )
            return rows.map(message)

        keys = first_failure(len(specs), lambda which: parse_one_key(which, block[RECORD]))
        return keys.flat_map(blame_a_row)

    def first_faults(self) -> Iterator[Mismatch]:
        for file, index, record in self._sample:
            if file.skip <= index < _RECORDS_CHECKED:
                if isinstance(record, _Unreadable):
                    yield record.fault
                    continue
                for fault in diagnose(record, self.parser):
                    yield fault.at(f"{file.path}, record {index}")

    def identity(self) -> object:
        facts = [(posixpath.basename(f.path), f.size, f.skip, f.count) for f in self.files]
        return f"{len(facts)} files ({hashlib.sha256(repr(facts).encode()).hexdigest()[:12]})"

    def fingerprint(self) -> str:
        return fingerprints.of_files(self.files)

    def arrangement(self, order: Order) -> str:
        # Files of one size can only be told apart, and so be seen to swap places, by their names.
        ranks = sorted(range(len(self.files)), key=lambda at: self.files[at].path)
        return fingerprints.of_values(super().arrangement(order), ranks)[:8]

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        yield StoredRows(self.parser, block[RECORD], lambda row: self._place(block[ID][row]))

    def _place(self, row_id: int) -> str:
        part, index = split_id(int(row_id))
        return f"{self.files[part].path}, record {self.files[part].skip + index}"

    def _decode_with(self, parser: Parser, block: Block, seed: tf.Tensor) -> Columns:
        if self._cutter and IS_CUT in block:
            return self._cutter.decode(block, parser)
        return parser(block[RECORD], seed if self.is_random else None)


class _Unreadable(bytes):
    """`DAMAGE_MARK`, with the reason why the file cannot be read on."""

    fault: Mismatch


def _sample(files: Sequence[RecordFile]) -> list[tuple[RecordFile, int, bytes]]:
    """The first records of a few files that are spread over the set."""
    step = -(-len(files) // _FILES_LOOKED_AT)
    sample: list[tuple[RecordFile, int, bytes]] = []
    for start in range(step):  # Later rounds are needed only if those files hold no records.
        for file in files[start::step]:
            sample += [(file, index, record) for index, record in enumerate(_first_records(file))]
        if sample:
            return sample
    raise DataError(f"There are no records in {files[0].path}, nor in any file beside it.")


def _first_records(file: RecordFile) -> Iterator[bytes]:
    size = 0
    try:
        for index, record in enumerate(read_records(file), 1):
            yield record
            size += len(record)
            if index == _RECORDS_LOOKED_AT or size > _BYTES_LOOKED_AT:
                return
    except Mismatch as fault:
        mark = _Unreadable(DAMAGE_MARK)
        mark.fault = fault
        yield mark


def _measure(files: Sequence[RecordFile], sample: Sequence[bytes], local: bool) -> Parts:
    record_bytes = sum(map(len, sample)) // len(sample) + FRAME_BYTES
    sizes, counts = [file.size for file in files], [file.count or 0 for file in files]
    is_counted = all(file.count is not None for file in files)
    if is_counted and all(file.is_whole for file in files):
        record_bytes = max(record_bytes, sum(sizes) // max(sum(counts), 1))
    # Neither the first records nor the sizes of compressed files show what a window will hold.
    if any(x.compression for x in files) or (not is_counted and sum(sizes) > PROBE_BYTES):
        for file in dict.fromkeys((files[0], max(files, key=lambda file: file.size))):
            record_bytes = revised_size(record_bytes, _late_sizes(file))
    if is_counted:
        return Parts(counts, record_bytes, sum(counts), local=local)
    return Parts(sizes, record_bytes, max(sum(sizes) // record_bytes, 1), local=local)


@functools.lru_cache(maxsize=256)
def _late_sizes(file: RecordFile) -> list[int]:
    """The sizes of the records that a read of the file's first megabytes ends with."""
    sizes: list[int] = []
    left = PROBE_BYTES
    with contextlib.suppress(Mismatch):
        for piece in read_pieces(file):
            sizes = [*sizes, *piece.lengths[-_RECORDS_LOOKED_AT:].tolist()]
            if (left := left - int((piece.lengths + FRAME_BYTES).sum())) <= 0:
                break
    return sizes[-_RECORDS_LOOKED_AT:]
