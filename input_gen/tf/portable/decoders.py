"""Decodes blocks of records with TensorFlow's own ops, where there may be no Python.

Each class here is the twin of a decoder of the engine's, and `graph_decoder` picks it.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

from input_gen.engine.columns.varying import Varying
from input_gen.engine.mixing.mixture import Mixture
from input_gen.engine.rows import EPOCH, ID, RECORD, split_id
from input_gen.engine.source import Input, Wrapper
from input_gen.engine.steps.finish import TransformingDecoder
from input_gen.engine.steps.hold_classes import ClassDecoder
from input_gen.formats.dataset_map.source import JoinedSource, column_key
from input_gen.formats.records.example.parsing import Parsing
from input_gen.formats.records.example.samples import has_empty_list
from input_gen.formats.records.source import RecordSource
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, is_mask
from input_gen.specs.schema import BOX, Columns, image_of
from input_gen.tf.attempts import first_failure
from input_gen.tf.columns import ops as graph_ops
from input_gen.tf.columns.blocks import Block
from input_gen.tf.columns.collate import collate, with_modest_padding
from input_gen.tf.columns.layouts import gather_rows, row_count
from input_gen.tf.columns.merging import merged, without_rows
from input_gen.tf.graphs import require
from input_gen.tf.portable.classes import as_classes
from input_gen.tf.portable.members import of_member
from input_gen.tf.records.graph_parser import Parser, has_dense_defaults
from input_gen.tf.seeds import seed_at
from input_gen.tf.signatures import checked_columns

MEMBER = "member"
"""The column that says which member of a mixture each row is from."""


class GraphDecoder(abc.ABC):
    """The graph only decides whether a block is good. If it is not, `faults` searches it.

    Attributes:
        has_shortcut: Whether `decode` has a quick way, which may refuse good rows.
        needs_single_batches: Whether a row's values may depend on the rows beside it.
        likeness: Equal for decoders that can take each other's blocks, unless it is `None`.
    """

    has_shortcut = False
    needs_single_batches = False
    likeness: object = None

    @abc.abstractmethod
    def decode(self, block: Block, seed: tf.Tensor | None, *, quickly: bool = False) -> Columns:
        """The rows of a block as columns. Without a seed, crops are the centre."""

    @abc.abstractmethod
    def faults(self, block: Block) -> tf.data.Dataset:
        """A message for a row that `decode` refuses, if one is found."""


def graph_decoder(data: Input) -> GraphDecoder:
    if isinstance(data, RecordSource):
        return _OfRecords(data)
    if isinstance(data, JoinedSource):
        return _OfJoined(data)
    if isinstance(data, Mixture):
        return _OfMixture(data)
    assert isinstance(data, Wrapper)
    first = graph_decoder(data.inner)
    if data.decoder is data.inner.decoder:
        return first
    if isinstance(data.decoder, TransformingDecoder):
        return _Transforming(first, data.decoder)
    if isinstance(data.decoder, ClassDecoder):
        return _HoldingClasses(first, data.decoder)
    return first


class _OfRecords(GraphDecoder):
    """Where a mask's image is in other records, the block has its windows, as the mask's `BOX`."""

    def __init__(self, source: RecordSource) -> None:
        specs = source.schema.specs
        self._source = source
        self._parsing = source.decoder.parsing
        self.needs_single_batches = source.decoder.is_random or source.decoder.needs_single_batches
        if not self._parsing.foreign:
            self.likeness = specs, self._parsing.convert_images
            may_be_empty = any(has_empty_list(record, specs) for record in source.some_records)
            self.has_shortcut = has_dense_defaults(specs) and not may_be_empty

    def decode(self, block: Block, seed: tf.Tensor | None, *, quickly: bool = False) -> Columns:
        specs = self._source.schema.specs
        parser = Parser(specs, self._parsing, dense_defaults=quickly and self.has_shortcut)
        windows = {key: block[key + BOX] for key in specs if key + BOX in block}
        return parser(block[RECORD], seed if self._source.decoder.is_random else None, windows)

    def faults(self, block: Block) -> tf.data.Dataset:
        specs = {
            key: spec
            for key, spec in self._source.schema.specs.items()
            if key not in self._parsing.foreign
        }
        texts = tf.constant(list(map(_mismatch, specs.values())), tf.string)

        def parse_one_key(which: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            def branch(key: str) -> Callable[[], tf.Tensor]:
                parser = Parser({key: specs[key]}, Parsing(self._parsing.convert_images))
                return lambda: tf.add_n(
                    [tf.raw_ops.Size(input=x) for x in tf.nest.flatten(parser(records))]
                )

            return tf.switch_case(tf.cast(which, tf.int32), list(map(branch, specs)))

        def blame_a_row(which: tf.Tensor) -> tf.data.Dataset:
            rows = first_failure(
                row_count(block), lambda n: parse_one_key(which, block[RECORD][n : n + 1])
            )
            return rows.map(lambda row: self._place(block[ID][row]) + texts[which])

        if not specs:
            return tf.data.Dataset.from_tensor_slices(texts)
        keys = first_failure(len(specs), lambda which: parse_one_key(which, block[RECORD]))
        return keys.flat_map(blame_a_row)

    def _place(self, row_id: tf.Tensor) -> tf.Tensor:
        number, index = split_id(row_id)
        paths = tf.constant([file.path for file in self._source.files])
        skips = tf.constant([file.skip for file in self._source.files], tf.int64)
        return tf.strings.join([paths[number], ", record ", tf.as_string(index + skips[number])])


class _OfJoined(GraphDecoder):
    def __init__(self, source: JoinedSource) -> None:
        self._schema = source.schema
        self._members = list(map(_OfRecords, source.members.values()))
        self.needs_single_batches = any(each.needs_single_batches for each in self._members)

    def decode(self, block: Block, seed: tf.Tensor | None, *, quickly: bool = False) -> Columns:
        def decoded(windows: Columns) -> Columns:
            columns: Columns = {}
            for number, member in enumerate(self._members):
                own = member.decode(of_member(number, block) | windows, seed)
                columns |= {column_key(key): column for key, column in own.items()}
            return columns

        columns = decoded({})
        specs = self._schema.specs
        images = {key: str(image_of(spec, specs)) for key, spec in specs.items() if is_mask(spec)}
        windows = {
            f"features/{key}{BOX}": columns[image + BOX]
            for key, image in images.items()
            if specs[image].fit
        }
        if windows:  # A mask needs its image's window first. Of that decoding, only it is run.
            columns = decoded(windows)
        return {key: columns[key] for key in self._schema.column_keys()}

    def faults(self, block: Block) -> tf.data.Dataset:
        found = [each.faults(of_member(n, block)) for n, each in enumerate(self._members)]
        return functools.reduce(tf.data.Dataset.concatenate, found)


class _After(GraphDecoder):
    """Does more to what another decoder gives."""

    def __init__(self, first: GraphDecoder) -> None:
        self._first = first
        self.has_shortcut = first.has_shortcut
        self.needs_single_batches = first.needs_single_batches

    def faults(self, block: Block) -> tf.data.Dataset:
        return self._first.faults(block)


class _Transforming(_After):
    def __init__(self, first: GraphDecoder, twin: TransformingDecoder) -> None:
        super().__init__(first)
        self._twin = twin

    def decode(self, block: Block, seed: tf.Tensor | None, *, quickly: bool = False) -> Columns:
        columns = self._first.decode(block, seed, quickly=quickly)
        schema = self._twin.first.schema
        examples = self._twin.steps.applied(graph_ops, schema, columns, block[ID], block[EPOCH])
        return examples[-1].without_unseen().whole()[1]


class _HoldingClasses(_After):
    def __init__(self, first: GraphDecoder, twin: ClassDecoder) -> None:
        super().__init__(first)
        self._twin = twin
        if first.likeness and not twin.names:
            self.likeness = first.likeness, twin.classes

    def decode(self, block: Block, seed: tf.Tensor | None, *, quickly: bool = False) -> Columns:
        columns = self._first.decode(block, seed, quickly=quickly)
        for key, classes in self._twin.classes.items():
            name = str(self._twin.schema.specs[key].name)
            column = columns[key]
            labels = graph_ops.flat_values(column)
            labels = as_classes(labels, name, classes, self._twin.names.get(name, ()))
            if isinstance(column, Varying):
                columns[key] = column._replace(values=labels)
            else:
                columns[key] = tf.ensure_shape(tf.reshape(labels, tf.shape(column)), column.shape)
        return columns


class _OfMixture(GraphDecoder):
    """Unless any member can take the rows of all, each makes a batch of its own."""

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture
        self._members: Sequence[GraphDecoder] = [graph_decoder(x.source) for x in mixture.members]
        first = self._members[0]
        are_alike = all(each.likeness and each.likeness == first.likeness for each in self._members)
        self._are_alike = are_alike and not mixture.decoder.collates
        self.needs_single_batches = first.needs_single_batches or not self._are_alike

    def decode(self, block: Block, seed: tf.Tensor | None, *, quickly: bool = False) -> Columns:
        if self._are_alike:
            return self._members[0].decode(of_member(0, block), seed)
        assert seed is not None
        places = self._places(block)
        pieces = []
        for number, rows in enumerate(places):
            own = gather_rows(of_member(number, block), rows)
            pieces.append(self._batch_of(number, own, seed_at(number, seed[0])))
        specs = self._mixture.schema.specs
        return {
            key: merged([piece[key] for piece in pieces], places, specs.get(key))
            for key in pieces[0]
        }

    def faults(self, block: Block) -> tf.data.Dataset:
        found = []
        for number, rows in enumerate(self._places(block)):
            found.append(self._members[number].faults(gather_rows(of_member(number, block), rows)))
        return functools.reduce(tf.data.Dataset.concatenate, found)

    def _places(self, block: Block) -> list[tf.Tensor]:
        return [tf.where(tf.equal(block[MEMBER], n))[:, 0] for n in range(len(self._members))]

    def _batch_of(self, number: int, rows: Block, seed: tf.Tensor) -> Columns:
        member = self._mixture.members[number]
        schema = member.source.schema
        traced: Columns = {}

        def decode() -> Any:
            columns = with_modest_padding(self._members[number].decode(rows, seed), schema.specs)
            batch = schema.nest(collate(columns, schema.specs))
            if member.prepare:
                batch = member.prepare(*batch, seed_at(1, seed[0]))
            columns = checked_columns(
                self._mixture.schema, *batch, f"Mixture member {member.name!r}"
            )
            if member.prepare:
                problem = "changes the number of rows. Only that of the mixture itself may do so."
                is_whole = tf.equal(row_count(columns), row_count(rows))
                columns = require(
                    is_whole, columns, f"The preprocess_fn of {member.name} {problem}"
                )
            traced.update(columns)
            return columns

        # Not every decoder takes a block without rows. `cond` traces its first branch first.
        return dict(tf.cond(row_count(rows) > 0, decode, lambda: without_rows(traced)))


def _mismatch(spec: FeatureSpec) -> str:
    return (
        f": feature {spec.name} does not match its spec, {spec.dtype.name} of shape {spec.shape}. "
        "`input-gen validate` tells why."
    )
