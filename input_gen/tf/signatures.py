"""The types of the tensors that a schema gives, and checks of tensors against a schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.specs.feature_spec import (
    DENSE,
    RAGGED,
    SPARSE,
    FeatureSpec,
    example_shape,
    padded_shape,
    shape_fits,
)
from input_gen.specs.schema import (
    Columns,
    Schema,
    beside,
    flatten_pair,
    kept_beside,
    not_given,
    stored_name,
)
from input_gen.specs.structure import Path, SpecStructure, flatten, flatten_specs, unflatten


def signature_of(schema: Schema) -> dict[str, tf.TypeSpec]:
    """The types of the columns that `Schema.nest` takes."""
    signature = {}
    for key, spec in schema.specs.items():
        signature[key] = _batch_type(spec)
        for suffix, own in kept_beside(spec).items():
            signature[key + suffix] = _batch_type(own)
    return signature


def schema_of_batches(features: Any, labels: Any) -> Schema:
    leaves = flatten_pair(features, labels)
    return Schema.from_leaves({path: _spec_of(batch) for path, batch in leaves.items()})


def checked_columns(schema: Schema, features: Any, labels: Any, origin: str) -> Columns:
    """The inverse of `Schema.nest`. It holds the tensors to the specs."""
    found = flatten_pair(features, labels)
    columns = {}
    for key, path in schema.paths.items():
        spec = schema.specs[key]
        columns[key] = _checked(found, path, spec, origin)
        for suffix, own in kept_beside(spec).items():
            columns[key + suffix] = _checked(found, beside(path, suffix[1:]), own, origin)
    return columns


def checked(specs: SpecStructure | None, batch: Any, side: str, origin: str) -> Any:
    """Features or labels, once what `specs` names is found to be there and to match."""
    if specs is None:
        return batch
    found = flatten(batch, (side,))
    for path, spec in flatten_specs(specs, f"The specs of the {side}").items():
        found[(side, *path)] = _checked(found, (side, *path), spec, origin)
    return unflatten(found)[side]


def _layout_of(batch: Any) -> str:
    if isinstance(batch, tf.SparseTensor):
        return SPARSE
    if isinstance(batch, tf.RaggedTensor):
        return RAGGED
    return DENSE


def _spec_of(batch: Any) -> FeatureSpec:
    shape = tuple(batch.shape[1:].as_list())
    layout = _layout_of(batch)
    if layout != DENSE and None not in shape:
        return FeatureSpec((None, *shape[1:]), batch.dtype, layout=layout, max_shape=shape)
    return FeatureSpec(shape, batch.dtype, layout=layout)


def _batch_type(spec: FeatureSpec) -> tf.TypeSpec:
    if spec.layout != RAGGED:
        kind = tf.SparseTensorSpec if spec.layout == SPARSE else tf.TensorSpec
        return kind((None, *padded_shape(spec)), spec.dtype)
    shape = example_shape(spec)
    return tf.RaggedTensorSpec((None, *shape), spec.dtype, len(shape) - shape[::-1].index(None))


def _checked(found: Mapping[Path, Any], path: Path, spec: FeatureSpec, origin: str) -> tf.Tensor:
    name = stored_name(path)
    if path not in found:
        raise not_given(path, found, origin)
    tensor = found[path]
    wanted = (None, *padded_shape(spec))
    if tensor.dtype != spec.dtype or not tensor.shape.is_compatible_with(wanted):
        raise SpecError(
            f"{origin} gives {name!r} as {tensor.dtype.name} of shape {tensor.shape}, but its spec "
            f"asks for batches of {spec.dtype.name} of shape {wanted}."
        )
    if spec.layout not in (DENSE, _layout_of(tensor)):
        raise SpecError(
            f"{origin} gives {name!r} as a {_layout_of(tensor)} tensor, but its spec says "
            f"layout={spec.layout!r}."
        )
    is_proven = _layout_of(tensor) != DENSE or (
        tensor.shape.rank is not None and shape_fits(tensor.shape.as_list(), wanted)
    )
    if is_proven:
        return tensor
    return tf.ensure_shape(tensor, wanted)
