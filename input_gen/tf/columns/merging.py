"""Puts the decoded rows of several sources into one column, whatever kind of column it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from input_gen.engine.columns.varying import Varying
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, filler, padded_shape
from input_gen.tf.columns import varying
from input_gen.tf.columns.collate import require_modest_padding
from input_gen.tf.columns.layouts import blank, gather_rows, row_count


def merged(pieces: Sequence[Any], places: Sequence[tf.Tensor], spec: FeatureSpec | None) -> Any:
    """One column in which each piece's rows lie at its `places`. Dense pieces are padded alike."""
    places = [tf.cast(each, tf.int32) for each in places]
    if isinstance(pieces[0], tf.Tensor):
        if spec and None in padded_shape(spec):
            pieces = _padded_alike(pieces, spec)
        column = tf.dynamic_stitch(places, pieces)
        return tf.ensure_shape(
            column, [None, *(padded_shape(spec) if spec else pieces[0].shape[1:])]
        )
    rows = tf.math.invert_permutation(tf.concat(places, axis=0))
    if isinstance(pieces[0], Varying):
        joined = tf.nest.map_structure(lambda *leaves: tf.concat(leaves, axis=0), *pieces)
        return varying.gather(joined, rows)
    if isinstance(pieces[0], tf.SparseTensor):
        return gather_rows(tf.sparse.concat(0, list(pieces), expand_nonconcat_dims=True), rows)
    return gather_rows(tf.concat(pieces, axis=0), rows)


def without_rows(columns: Any) -> Any:
    """Columns like these, with no row."""

    def empty(tensor: Any) -> Any:
        spec = tf.type_spec_from_value(tensor)
        if isinstance(spec, tf.TensorSpec):
            spec = tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)
        return blank(spec, 0)

    return tf.nest.map_structure(empty, columns)


def _padded_alike(pieces: Sequence[tf.Tensor], spec: FeatureSpec) -> list[tf.Tensor]:
    sizes = tf.reduce_max([tf.shape(x) for x in pieces], axis=0)[1:]
    real, rows = (tf.add_n([count(x) for x in pieces]) for count in (_size, row_count))
    sizes = require_modest_padding(sizes, rows, real, spec)

    def padded(piece: tf.Tensor) -> tf.Tensor:
        extra = tf.concat([[0], sizes - tf.shape(piece)[1:]], axis=0)
        paddings = tf.stack([tf.zeros_like(extra), extra], axis=1)
        return tf.raw_ops.PadV2(input=piece, paddings=paddings, constant_values=filler(spec))

    return [padded(piece) for piece in pieces]


def _size(tensor: tf.Tensor) -> tf.Tensor:
    return tf.size(tensor, tf.int64)
