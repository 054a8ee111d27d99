"""How evaluation and `predict` find the real rows of the examples that a `Group` has made."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from input_gen.binding import transform_options, with_transforms
from input_gen.errors import DataError
from input_gen.generator import InputGenerator
from input_gen.lazy import tf
from input_gen.transforms.group import GROUP_SIZE, Group


def with_group_sizes(source: InputGenerator, mode: str) -> tuple[InputGenerator, Group | None]:
    """A generator that passes `GROUP_SIZE`, and its group, if its examples are groups."""
    options = transform_options(source)
    cutting = [each for each in options.transforms if each.cuts and mode in each.modes]
    if options.pack or not (cutting and isinstance(cutting[-1], Group)):
        return source, None
    group = cutting[-1]
    return with_transforms(source, options.replacing(group, group.passing_sizes())), group


def is_a_list(prediction: Any, group: Group) -> bool:
    """Whether its second axis is that of a group's rows, and not one of a fixed size."""
    if (prediction.shape.rank or 0) < 2:
        return False
    lengths = {x.max_shape[0] for x in group.stated_specs.values() if x.max_shape}
    return tf.compat.dimension_value(prediction.shape[1]) in (None, group.max_size, *lengths)


def rows_of(example: Mapping[str, Any], listed: Collection[str]) -> Iterator[dict[str, Any]]:
    """One for each real row. It has its item of the `listed` values, and all the others."""
    size = int(example[GROUP_SIZE])
    for key in (key for key in listed if len(example[key]) < size):
        raise DataError(
            f"A group has {size} rows, but {key!r} only {len(example[key])}, so some rows would "
            "have no prediction. Do not cut its lists short when you predict."
        )
    common = {key: value for key, value in example.items() if key != GROUP_SIZE}
    for row in range(size):
        yield common | {key: example[key][row] for key in listed}


def as_dense(lists: Any) -> Any:
    if isinstance(lists, tf.RaggedTensor):
        return lists.to_tensor()
    if isinstance(lists, tf.SparseTensor):
        return tf.sparse.to_dense(lists)
    return lists
