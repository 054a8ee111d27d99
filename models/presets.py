"""What the table presets call."""

import gin

import input_gen as ig

from .table.schedule import OrMore


@gin.configurable(module="input_gen_models")
def table_batch_size() -> int:
    """Returns the table presets' batch size: 128, which may be raised automatically.

    For a large table, `TableModel` raises this batch size to as much as 1,024. It never changes a
    batch size that you give as a plain number.
    """
    return OrMore(128)


@gin.configurable(module="input_gen_models")
def table_if_any() -> ig.TableInputGenerator | None:
    """Returns the `TableInputGenerator` that the current gin scope configures, if any.

    The result is `None` if the scope's `file_patterns` is unset or `None`. This lets a gin file
    make an input optional.
    """
    is_given = gin.get_bindings(ig.TableInputGenerator).get("file_patterns") is not None
    return ig.TableInputGenerator() if is_given else None  # type: ignore[call-arg]
