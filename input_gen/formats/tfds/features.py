"""Specs for the features of a TensorFlow Datasets `DatasetInfo`, and how its records are parsed."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from input_gen.engine.columns.varying import Varying
from input_gen.errors import SpecError
from input_gen.formats.records.example.parsing import Parsing
from input_gen.specs.feature_spec import FeatureSpec, Shape, is_image
from input_gen.specs.schema import NULL, Columns, Specs
from input_gen.specs.structure import Path, unflatten
from input_gen.tf.columns.collate import within_limits
from input_gen.tf.columns.varying import Column, from_ragged
from input_gen.tf.images.stacking import map_to_flat


class Features:
    """A dataset's features, flattened.

    Attributes:
        specs: The spec structure. A sequence is a first axis that varies.
        class_names: The names of the classes, by stored key.
    """

    def __init__(self, features: Any) -> None:
        self.class_names: dict[str, Sequence[str]] = {}
        self._by_name: dict[str, FeatureSpec] = {}
        self._unusual: dict[str, Any] = {}
        leaves = {}
        for path, leaf, lengths in _walk(features, (), ()):
            name = "/".join(path)
            info = leaf.get_tensor_info()
            spec = FeatureSpec((*lengths, *(size or None for size in info.shape)), info.tf_dtype)
            if isinstance(leaf, tfds.features.Image) and spec.dtype.is_integer and len(lengths) < 2:
                is_jpeg = leaf.encoding_format == "jpeg" and spec.shape[-1] in (1, 3)
                spec = spec.replace(data_format="jpeg" if is_jpeg else "png")
            elif not _is_value_list(leaf, spec):
                for _ in lengths:
                    leaf = tfds.features.Sequence(leaf)
                self._unusual[name] = tfds.features.FeaturesDict({name: leaf})
            elif info.optional and not lengths:
                spec = spec.replace(default=leaf.get_serialized_info().default_value)
            if isinstance(leaf, tfds.features.ClassLabel) and leaf.names:
                self.class_names[name] = leaf.names
            leaves[path] = self._by_name[name] = spec
        self.specs = unflatten(leaves)

    def parsing(self, specs: Specs) -> Parsing:
        def is_as_declared(spec: FeatureSpec) -> bool:
            declared = self._by_name.get(str(spec.name), spec)
            return spec.shape[-1] == declared.shape[-1] and (
                spec.dtype.is_floating or spec.dtype == declared.dtype
            )

        for spec in specs.values():
            declared = self._by_name.get(str(spec.name), spec)
            if spec.name in self._unusual and (spec.dtype != declared.dtype or spec.fit):
                raise SpecError(f"TFDS decodes {spec.name!r} itself, as {declared}. Keep to that.")
        # TFDS stores files as they came, and converts their channels to the declared ones.
        convert = all(is_as_declared(spec) for spec in specs.values() if is_image(spec))
        foreign = {key: spec for key, spec in specs.items() if spec.name in self._unusual}
        return Parsing(convert, foreign, functools.partial(self._decode_foreign, foreign))

    def _decode_foreign(self, specs: Specs, records: tf.Tensor) -> Columns:
        """Leaves these features to TFDS, a record at a time."""
        columns = {}
        for key, spec in specs.items():
            columns[key] = _decode_each(records, spec, self._unusual[str(spec.name)])
            if spec.keep_null:
                columns[key + NULL] = tf.zeros_like(records, tf.bool)
        return columns


def _decode_each(records: tf.Tensor, spec: FeatureSpec, connector: Any) -> Column:
    def decode(record: tf.Tensor) -> Any:
        (value,) = tf.nest.flatten(connector.deserialize_example(record))
        return value

    def flat(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        value = tf.ensure_shape(decode(record), spec.shape)
        return tf.reshape(value, [-1]), tf.shape(value, tf.int64)

    traced = tf.function(decode, autograph=False).get_concrete_function(
        tf.TensorSpec([], tf.string)
    )
    found = traced.structured_outputs
    if isinstance(found, tf.RaggedTensor):
        kind = tf.RaggedTensorSpec.from_value(found)
        return within_limits(
            from_ragged(tf.map_fn(decode, records, fn_output_signature=kind)), spec
        )
    column = Varying(*map_to_flat(flat, records, spec.dtype, len(spec.shape)))
    if None in spec.shape:
        return within_limits(column, spec)
    return tf.reshape(column.values, [-1, *spec.shape])


def _walk(feature: Any, path: Path, lengths: Shape) -> Iterator[tuple[Path, Any, Shape]]:
    """Each leaf with its path and the lengths of the sequences around it."""
    if isinstance(feature, tfds.features.Sequence):  # RLDS's `Dataset` is one too.
        outer = tf.nest.flatten(tfds.features.Sequence.get_tensor_info(feature))[0].shape[0]
        yield from _walk(feature.feature, path, (*lengths, outer))
    elif isinstance(feature, tfds.features.FeaturesDict):
        for key, child in feature.items():
            yield from _walk(child, (*path, key), lengths)
    else:
        yield path, feature, lengths


def _is_value_list(leaf: Any, spec: FeatureSpec) -> bool:
    if type(leaf).decode_example is not tfds.features.Tensor.decode_example:
        return False
    stored = leaf.get_serialized_info()
    return (
        not isinstance(stored, dict)
        and stored.tf_dtype == spec.dtype != tf.uint64
        and stored.shape == leaf.get_tensor_info().shape
        and spec.shape.count(None) < 2
    )
