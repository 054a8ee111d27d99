"""Decodes serialized `Example`s, from whichever container holds them."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.columns.blocks import DECODED, Block
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.layouts import row_count
from input_gen.columns.rows import ID, RECORD, Rows
from input_gen.engine.faults import Faults
from input_gen.engine.stacks import Stack, StackSpec
from input_gen.formats.example.graph_parser import Parser, has_dense_defaults
from input_gen.formats.example.samples import has_empty_list, likely_mistakes
from input_gen.runtime.attempts import first_failure
from input_gen.sources.decoder import Decoder, Stacker, StoredRecords
from input_gen.specs.feature_spec import is_image
from input_gen.specs.schema import BOX, Columns, Schema

_log = logging.getLogger("input_gen")


class Places(Protocol):
    """Words for where the row with some id is stored."""

    def in_python(self, row_id: int) -> str: ...

    def in_graph(self, row_id: tf.Tensor) -> tf.Tensor: ...


class ExampleDecoder(Decoder, Stacker):
    """Takes blocks of `ID` and `RECORD`.

    Where a mask's image is in other records, the block has its windows too, as the mask's `BOX`.

    Args:
        sample: Some of the records, which show whether the quick way is likely to work.
    """

    def __init__(
        self,
        schema: Schema,
        mode: str,
        *,
        parser: Parser,
        places: Places,
        sample: Sequence[bytes],
    ) -> None:
        super().__init__(schema, mode)
        self.parser, self._places = parser, places
        self.stack_specs = parser.checker.stack_specs
        has_pixels = any(is_image(spec) or spec.fit for spec in schema.specs.values())
        if type(parser) is Parser and not has_pixels:
            self.stacker = self
        is_quick = type(parser) is Parser and has_dense_defaults(schema.specs)
        if is_quick and not any(has_empty_list(record, schema.specs) for record in sample):
            quick = Parser(schema.specs, dense_defaults=True)
            self.shortcut = functools.partial(self._decode_with, quick)
        for mistake in likely_mistakes(sample, parser.specs):
            _log.warning("%s", mistake)

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        return self._decode_with(self.parser, block, options)

    def decodes_like(self, other: Decoder) -> bool:
        return (
            isinstance(other, ExampleDecoder)
            and type(self.parser) is type(other.parser) is Parser
            and self.schema.specs == other.schema.specs
        )

    def place(self, block: Block, row: int) -> str:
        return self._places.in_python(int(block[ID][row]))

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for row, fault in self.parser.checker.faults(block[RECORD]):
            yield row, fault.at(self.place(block, row))

    def stacks(self, pieces: Sequence[Rows], faults: Faults) -> list[Stack]:
        return self.parser.checker.parse([piece[RECORD] for piece in pieces], faults)

    def levels_of(self, stack_spec: StackSpec) -> int:
        return int(stack_spec.spec.is_sequence and None in stack_spec.spec.shape)

    def place_of(self, row_id: int) -> str:
        return self._places.in_python(row_id)

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        specs = list(self.parser.specs.items())
        texts = tf.constant(
            [
                f": feature {spec.name} does not match its spec, {spec.dtype.name} of shape "
                f"{spec.shape}. `input-gen validate` tells why."
                for _, spec in specs
            ]
        )

        def parse_one_key(which: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            def branch(key: str, spec: Any) -> Callable[[], tf.Tensor]:
                parser = Parser({key: spec}, convert_images=self.parser.convert_images)
                return lambda: tf.add_n(
                    [tf.raw_ops.Size(input=x) for x in tf.nest.flatten(parser(records))]
                )

            return tf.switch_case(tf.cast(which, tf.int32), [branch(*pair) for pair in specs])

        def blame_a_row(which: tf.Tensor) -> tf.data.Dataset:
            rows = first_failure(
                row_count(block), lambda n: parse_one_key(which, block[RECORD][n : n + 1])
            )
            return rows.map(lambda row: self._places.in_graph(block[ID][row]) + texts[which])

        keys = first_failure(len(specs), lambda which: parse_one_key(which, block[RECORD]))
        return keys.flat_map(blame_a_row)

    def records_in(self, block: Block) -> Iterator[StoredRecords]:
        yield StoredRecords(self.parser, block[RECORD], functools.partial(self.place, block))

    def _decode_with(self, parser: Parser, block: Block, options: DecodeOptions) -> Columns:
        if DECODED in block:
            return dict(block[DECODED])
        windows = {key: block[key + BOX] for key in parser.specs if key + BOX in block}
        return parser(block[RECORD], self._for_the_mode(options), windows)
