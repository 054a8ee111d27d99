"""TFRecord files as a source. Each file is a part."""

import hashlib
import logging
import posixpath
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from input_gen.base.errors import DataError, Mismatch
from input_gen.base.filesystems import is_local
from input_gen.base.stores.connections import is_known_to_tensorflow
from input_gen.base.user_cache import BYTES_WORTH_SAVING
from input_gen.columns.handover import NUMBERS, SPANS
from input_gen.columns.rows import ID, RECORD, Rows, Spans, first_id, split_id
from input_gen.formats.digests import files_digest, files_fingerprint
from input_gen.formats.example.cutter import choose_cutter
from input_gen.formats.example.diagnose import diagnose
from input_gen.formats.example.parse import Parser
from input_gen.formats.stored_files import are_in_store, expect
from input_gen.formats.tfrecord.chunks import DAMAGE_PIECE, RecordChunks
from input_gen.formats.tfrecord.counts import count_records
from input_gen.formats.tfrecord.files import FRAME_BYTES, RecordFile
from input_gen.formats.tfrecord.frames import header_places
from input_gen.formats.tfrecord.index import Indexer, index_at
from input_gen.formats.tfrecord.native_reader import NativeReader
from input_gen.formats.tfrecord.record_set import RecordSet
from input_gen.formats.tfrecord.sample import holds_more_than, record_bytes, sample_of
from input_gen.formats.tfrecord.streams import Piece, damage_at, read_pieces
from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.shares import Slice
from input_gen.order.sizes import buffer_examples, chunking, first_window, window_examples
from input_gen.runtime.site import Site
from input_gen.sources.examples import ExampleDecoder
from input_gen.sources.source import PartedSource, ReadInGraph, Traits, Visit, rows_of, sizes_of
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.schema import Schema, Specs, with_storage_of

_RECORDS_CHECKED = 3
_LEAST_PIECE_BYTES = 2**18
_LARGEST_CUT_RECORD = 2**13  # Beyond this, parsing a record is a small part of its cost.
_log = logging.getLogger("input_gen")


class RecordSource(PartedSource):
    """Reads a record set by a schema. Where the specs are silent, the set says how it is stored.

    Args:
        mark_damage: Whether the unreadable rest of a file is one bad record, and not an error.
    """

    decoder: ExampleDecoder

    def __init__(
        self,
        records: RecordSet,
        schema: Schema,
        mode: str,
        *,
        mark_damage: bool = False,
        make_parser: Callable[[Specs], Parser] = Parser,
    ) -> None:
        stored, files = records.specs_by_name(), records.files
        schema = schema.map(lambda _, spec: with_storage_of(spec, stored.get(str(spec.name))))
        self.records, self.files, self._mark_damage = records, files, mark_damage
        self._sample, self.sizes = sample_of(files), [file.size for file in files]
        size, counts = record_bytes(files, self._sample), [file.count for file in files]
        is_plain = not any(file.compression for file in files)
        is_all_local = all(is_local(file.path) for file in files)
        self.is_seekable = is_plain and is_all_local
        examples = max(sum(self.sizes) // size, 1) if None in counts else sum(filter(None, counts))
        is_in_store = are_in_store(files)
        self.traits = Traits(
            example_bytes=size,
            examples=examples,
            stored_bytes=sum(self.sizes),
            needs_python=_why_only_python(files),
            is_remote=is_plain and not (is_all_local or mark_damage),
            is_in_store=is_in_store,
            first_window=first_window(examples, len(files), size) if is_in_store else None,
            content_key=files_digest(files),
            class_names=records.class_names,
        )
        parser, self._cutter = make_parser(schema.specs), None
        if type(parser) is Parser and size <= _LARGEST_CUT_RECORD:
            beginnings = {each.file: each.records for each in self._sample}
            self._cutter = choose_cutter(schema.specs, beginnings)
        self.signature = {
            ID: NUMBERS,
            RECORD: SPANS,
            **(self._cutter.signature if self._cutter else {}),
        }
        self.decoder = ExampleDecoder(
            schema,
            mode,
            parser=parser,
            cutter=self._cutter,
            places=_Places(files),
            sample=[record for each in self._sample for record in each.records],
        )

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        size = max(visit.block_rows * self.traits.example_bytes, _LEAST_PIECE_BYTES)
        return rows_of(piece, self._read_file(piece.part, size))

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int]:
        files = [self.files[piece.part] for piece in pieces]
        return sizes_of(pieces, count_records(files, mark_damage=self._mark_damage))

    def expect(self, part: int) -> None:
        expect(self.files[part])

    def weights(self, *, exact: bool) -> Sequence[int]:
        # Bytes are a poor measure of few records, or of files that are compressed differently.
        is_mixed = len({bool(file.compression) for file in self.files}) > 1
        is_small = sum(self.sizes) < BYTES_WORTH_SAVING and not self.traits.is_many_objects
        is_cheap = is_small or None not in (x.count for x in self.files)
        return (
            self.count(self.whole_parts(), Visit()) if exact or is_mixed or is_cheap else self.sizes
        )

    def chunks(self, order: Order) -> RecordChunks | None:
        if not self.is_seekable:
            self._warn_of_few_files(order)
            return None
        size, total = self.traits.example_bytes, sum(self.sizes)
        window = order.window or buffer_examples(size, total)
        return self.chunks_of(*chunking(size, total, window, order.lanes.count))

    def chunks_of(self, chunk_bytes: int, per_window: int) -> RecordChunks:
        indexer = Indexer(chunk_bytes, self.traits.example_bytes, self._mark_damage)
        sampled = b"".join(record for each in self._sample for record in each.records)
        may_guess = not len(header_places(np.frombuffer(sampled, np.uint8)))
        return RecordChunks(self.files, indexer, per_window, self._as_rows, may_guess=may_guess)

    def reader_in_graph(self, site: Site, block_rows: int) -> ReadInGraph:
        reader = NativeReader(self.files, site)
        return lambda part: reader.read(part, block_rows)

    def first_faults(self) -> Iterator[Mismatch]:
        for each in self._sample:
            for index, record in list(enumerate(each.records))[each.file.skip : _RECORDS_CHECKED]:
                for fault in diagnose(record, self.decoder.parser):
                    yield fault.at(f"{each.file.path}, record {index}")
            if each.damage and each.file.skip <= len(each.records) < _RECORDS_CHECKED:
                yield each.damage

    def identity(self) -> object:
        facts = [(posixpath.basename(f.path), f.size, f.skip, f.count) for f in self.files]
        return f"{len(facts)} files ({hashlib.sha256(repr(facts).encode()).hexdigest()[:12]})"

    def fingerprint(self) -> str:
        return files_fingerprint(self.files)

    def arrangement(self) -> object:
        # Files of one size can only be told apart, and so be seen to swap places, by their names.
        ranks = sorted(range(len(self.files)), key=lambda at: self.files[at].path)
        return [super().arrangement(), ranks, self.is_seekable]

    def _read_file(self, part: int, piece_bytes: int) -> Iterator[Rows]:
        file, count = self.files[part], 0

        def numbered(piece: Piece, first: int) -> Rows:
            ids = first_id(part) + first - file.skip + np.arange(len(piece.starts), dtype=np.int64)
            return {**self._as_rows(piece), ID: ids}

        try:
            for data, starts, lengths in read_pieces(file, piece_bytes):
                low, high = max(file.skip - count, 0), min(file.stop - count, len(starts))
                if low < high:
                    yield numbered(Piece(data, starts[low:high], lengths[low:high]), count + low)
                if (count := count + len(starts)) >= file.stop:
                    return
            if not file.is_whole or file.count not in (None, count):
                raise damage_at(file, count)
        except Mismatch as fault:
            if not self._mark_damage:
                raise DataError(str(fault)) from None
            yield numbered(DAMAGE_PIECE, max(count, file.skip))

    def _as_rows(self, piece: Piece) -> Rows:
        """The records, or the cutter's columns in their place."""
        data, starts, lengths = piece
        if not self._cutter:
            return {RECORD: Spans(*piece)}
        if len(lengths) and (lengths == lengths[0]).all():
            stretches = sliding_window_view(np.frombuffer(data, np.uint8), lengths[0])
            records = stretches[starts[0] : starts[-1] + 1 : lengths[0] + FRAME_BYTES]
            if columns := self._cutter.cut(records):
                return {**columns, RECORD: Spans(b"", *np.zeros((2, len(starts)), np.int64))}
        unused = {
            key: np.zeros((len(starts), *spec.shape[1:]), numpy_dtype(spec.dtype))
            for key, spec in self._cutter.signature.items()
        }
        return {**unused, RECORD: Spans(*piece)}

    def _warn_of_few_files(self, order: Order) -> None:
        size, total = self.traits.example_bytes, sum(self.sizes)
        window = order.window or window_examples(size, total)
        largest = max(self.files, key=lambda file: file.size)
        are_few = len(self.files) < LANES and any(file.compression for file in self.files)
        if are_few and holds_more_than(largest, window * largest.size // total):
            _log.warning(
                "Compressed files cannot be read from the middle, and these are only %d. Each is "
                "shuffled only within %s examples, and hosts that share one must all inflate it. "
                "`input-gen convert --records=PATTERN --output=FOLDER` writes plain files.",
                len(self.files),
                f"{window:,}",
            )


def _why_only_python(files: Sequence[RecordFile]) -> str | None:
    schemes = {"".join(file.path.partition("://")[:2]) for file in files if not is_local(file.path)}
    unknown = sorted(scheme for scheme in schemes if not is_known_to_tensorflow(scheme))
    return f"TensorFlow itself cannot read {unknown[0]}" if unknown else None


class _Places:
    def __init__(self, files: Sequence[RecordFile]) -> None:
        self._files = files

    def in_python(self, row_id: int) -> str:
        part, index = split_id(max(row_id, ~row_id))
        file = self._files[part]
        return f"{file.path}, record {file.skip + index if row_id >= 0 else index_at(file, index)}"

    def in_graph(self, row_id: tf.Tensor) -> tf.Tensor:
        part, index = split_id(row_id)
        paths = tf.constant([file.path for file in self._files])
        skips = tf.constant([file.skip for file in self._files], tf.int64)
        return tf.strings.join([paths[part], ", record ", tf.as_string(index + skips[part])])
