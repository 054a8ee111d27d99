"""Finds the faults of every example, those that decoding lets through included."""

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError, Mismatch
from input_gen.base.machine import cores
from input_gen.columns.blocks import Block, slice_rows
from input_gen.columns.codec import image_format
from input_gen.columns.jpegs import stops_early
from input_gen.columns.layouts import gather_rows, row_count
from input_gen.columns.varying import Column, Varying, offsets_at
from input_gen.formats.example.diagnose import parse_proto, values_of
from input_gen.order.options import Order
from input_gen.pipeline.decode import example_bytes
from input_gen.pipeline.plan import plan
from input_gen.runtime.attempts import first_of
from input_gen.runtime.graphs import iterate
from input_gen.runtime.site import Site
from input_gen.sources.decoder import StoredRows, no_seed
from input_gen.sources.source import Source
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec, is_image
from input_gen.specs.schema import Columns

Faults = list[tuple[int, Mismatch]]

_BLOCK_ROWS, _BLOCK_BYTES = 1024, 2**22


def faults_by_block(source: Source, max_examples: int | None) -> Iterator[tuple[int, Faults]]:
    """Each block's size, and its faults with their rows."""
    floats = {key: spec for key, spec in source.schema.specs.items() if _must_be_finite(spec)}
    for size, decodes, not_finite, rows in _screened(source, floats, max_examples):
        faults = [] if decodes else list(source.decoder.faults(rows))
        stored = list(source.decoder.records_in(rows))
        if not (decodes or faults):
            raise DataError("A block does not decode, for no fault of one example.")
        for row, column in zip(*np.nonzero(not_finite), strict=True):
            name = str(list(floats.values())[column].name)
            holder = next((x for x in stored if _holds(x, name)), None)
            place = holder.place(row) if holder else source.decoder.place(rows, row)
            problem = "holds NaN or infinity, which would spread to the weights. Replace it."
            faults.append((int(row), Mismatch("not finite", name, problem).at(place)))
        yield int(size), faults + [fault for each in stored for fault in _short_scans(each)]


def _must_be_finite(spec: FeatureSpec) -> bool:
    """Whether it is of floats, and neither its default nor its padding shows NaN to be meant."""
    if not spec.dtype.is_floating or is_image(spec):
        return False
    marks = (cast(x, tf.float64, "") for x in (spec.default, spec.pad_value) if x is not None)
    return all(np.isfinite(mark).all() for mark in marks)


def _has_not_finite(column: Column, rows: tf.Tensor) -> tf.Tensor:
    if not isinstance(column, Varying):
        return ~tf.reduce_all(tf.math.is_finite(column), tf.range(1, tf.rank(column)))
    so_far = tf.pad(tf.cumsum(tf.cast(~tf.math.is_finite(column.values), tf.int64)), [[1, 0]])
    at_edges = tf.gather(so_far, offsets_at(column, tf.range(rows + 1))[-1])
    return at_edges[1:] > at_edges[:-1]


def _holds(stored: StoredRows, name: str) -> bool:
    return any(spec.name == name for spec in stored.parser.specs.values())


def _short_scans(stored: StoredRows) -> Iterator[tuple[int, Mismatch]]:
    specs = [spec for spec in stored.parser.specs.values() if is_image(spec)]
    for row, record in enumerate(stored.records if specs else ()):
        with contextlib.suppress(Mismatch):  # Then the record has a fault already.
            example = parse_proto(record)
            for spec in specs:
                if spec.is_sequence:
                    lists = example.feature_lists.feature_list[spec.name].feature
                else:
                    lists = [example.context.feature[spec.name]]
                images = (x for each in lists for x in values_of(each) if isinstance(x, bytes))
                if any(image_format(x) == "jpeg" and stops_early(x) for x in images):
                    problem = "is a JPEG that is cut off within, so its last rows decode as grey."
                    yield row, Mismatch("image", str(spec.name), problem).at(stored.place(row))


def _screened(
    source: Source, floats: dict[str, FeatureSpec], max_examples: int | None
) -> Iterator[tuple[int, bool, np.ndarray, Block]]:
    """Each block's size, whether it decodes, which rows of `floats` are not finite, and its rows.

    The rows are left out where Python has nothing to look for in them.
    """
    has_images = any(map(is_image, source.schema.specs.values()))

    def not_finite(columns: Columns, rows: tf.Tensor) -> tf.Tensor:
        flags = [_has_not_finite(columns[key], rows) for key in floats]
        return tf.stack([*flags, tf.zeros([rows], tf.bool)], axis=1)

    def screen(block: Block) -> tf.data.Dataset:
        size = row_count(block)
        nothing = tf.data.Dataset.from_tensors(tf.zeros([1, len(floats) + 1], tf.bool))

        def attempt(rows: Block) -> tf.data.Dataset:
            # In one function with `not_finite`, the columns that it ignores would not be decoded.
            one = tf.data.Dataset.from_tensors(rows)
            decoded = one.map(lambda x: source.decoder.decode(x, no_seed(), Site.HERE))
            return decoded.ignore_errors().map(lambda columns: not_finite(columns, row_count(rows)))

        def of_row(row: tf.Tensor) -> tf.data.Dataset:
            return first_of(attempt(gather_rows(block, row[None])).take(len(floats)), nothing)

        def result(decodes: bool, flags: tf.Tensor) -> tuple:
            is_wanted = tf.reduce_any(flags) | (has_images or not decodes)
            count = tf.where(is_wanted, size, tf.zeros_like(size))
            return size, decodes, flags, {key: x[:count] for key, x in block.items()}

        row_by_row = tf.data.Dataset.range(size).flat_map(of_row).unbatch().batch(size)
        return first_of(
            attempt(block).map(lambda flags: result(True, flags)),
            row_by_row.map(lambda flags: result(False, flags)),
        )

    def blocks() -> tf.data.Dataset:
        size = max(
            min(_BLOCK_ROWS, _BLOCK_BYTES // example_bytes(source.decoder, source.traits)), 1
        )
        stream = plan(source, Order(), Site.HERE).blocks(0, size)
        stream = stream if max_examples is None else slice_rows(stream, 0, max_examples)
        return stream.interleave(screen, cores(), block_length=2, num_parallel_calls=cores())

    return iterate(blocks)
