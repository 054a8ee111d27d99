"""What the table presets call."""

import gin

import input_gen as ig

from .table.model import TableModel
from .table.schedule import OrMore
from .wide_and_deep import WideAndDeepClassifier


@gin.configurable(module="input_gen_models")
def table_model() -> TableModel:
    """A `TableModel` that also takes what gin binds to `WideAndDeepClassifier`."""
    return TableModel(**gin.get_bindings(WideAndDeepClassifier))


@gin.configurable(module="input_gen_models")
def table_batch_size() -> int:
    """128, which a `TableModel` raises to as much as 1,024 for a large table."""
    return OrMore(128)


@gin.configurable(module="input_gen_models")
def table_if_any() -> ig.TableInputGenerator | None:
    """The table of the current gin scope, unless its `file_patterns` are `None`."""
    is_given = gin.get_bindings(ig.TableInputGenerator).get("file_patterns") is not None
    return ig.TableInputGenerator() if is_given else None  # type: ignore[call-arg]
