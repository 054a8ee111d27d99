"""How evaluation and `predict` find the real rows of the examples that a `Group` has made."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from input_gen.binding import transform_options, with_transforms
from input_gen.engine.steps.step import OfFunction, PythonStep
from input_gen.errors import DataError, SpecError, listing
from input_gen.generator import InputGenerator
from input_gen.lazy import tf
from input_gen.transforms.group import GROUP_SIZE, Group


def with_group_sizes(
    source: InputGenerator, mode: str, passed: Collection[str]
) -> tuple[InputGenerator, Group | None]:
    """A generator that passes `GROUP_SIZE`, and its group, if its examples are groups.

    Args:
        passed: The columns that are to stand beside the items of the model's lists.
    """
    options = transform_options(source)
    steps = [each for each in options.transforms if mode in each.modes]
    cutting = [each for each in steps if each.cuts]
    if options.pack or not (cutting and isinstance(cutting[-1], Group)):
        return source, None
    group = cutting[-1]
    of_rows = set(passed) - set(group.keys_read)
    for step in steps[steps.index(group) :] if of_rows else ():
        if step.reshapes and isinstance(step, OfFunction | PythonStep):
            raise SpecError(
                f"{step} may rearrange the lists of {group}, so nothing tells which score goes "
                f"with which row's {listing(of_rows)}. Put it before the Group, or leave that "
                "column out."
            )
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
