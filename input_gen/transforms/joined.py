"""Makes labels, or columns to slice by, of features that a `Join` has added."""

import functools
from collections.abc import Mapping
from typing import Any

from input_gen.engine.steps.examples import Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, Step
from input_gen.errors import SpecError
from input_gen.modes import PREDICT
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, default_value
from input_gen.specs.hidden import PASSED
from input_gen.specs.schema import FEATURES, NULL, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.nulls import nulls_of


class AsLabels(Step):
    """In prediction it leaves them out.

    Args:
        labels: By a feature's name, its path as a label, and the spec that it is to meet, if any.
    """

    reshapes = True

    def __init__(self, labels: Mapping[str, tuple[Path, FeatureSpec | None]]) -> None:
        super().__init__(EVERY_MODE)
        self._labels = labels

    def _arguments(self) -> list[str]:
        return list(map(repr, self._labels))

    def build(self, examples: Examples, place: int) -> Examples:
        leaves = examples.features()
        for path in [each for each in leaves if stored_name(each) in self._labels]:
            name = stored_name(path)
            spec, column = leaves.pop(path)
            if examples.mode == PREDICT:
                continue
            label_path, wanted = self._labels[name]
            if wanted and wanted.dtype != spec.dtype:
                if not wanted.dtype.is_floating or spec.dtype == dtypes.string:
                    raise SpecError(
                        f"The label {name!r} is {spec.dtype.name} in its side table, but its spec "
                        f"says {wanted.dtype.name}. Give that table a feature_spec or dtypes."
                    )
                spec = FeatureSpec(spec.shape, wanted.dtype)
                column = examples.compute(functools.partial(_cast, spec), column)
            are_null = nulls_of(examples, name)
            if are_null is not None and wanted and wanted.default is not None and not spec.shape:
                column = examples.compute(functools.partial(_filled, wanted), column, are_null)
            elif are_null is not None:
                column = examples.rearrange(functools.partial(_required, name), column, are_null)
            leaves[label_path] = spec.replace(name=name, default=None), column
        return examples.with_features(leaves)


class AsPassed(Step):
    """Copies features to the hidden ones that evaluation groups and slices by."""

    def __init__(self, specs: Mapping[str, FeatureSpec]) -> None:
        super().__init__(EVERY_MODE)
        self._specs = specs

    def build(self, examples: Examples, place: int) -> Examples:
        columns = dict(examples.columns)
        for name, spec in self._specs.items():
            key = f"{FEATURES}/{PASSED}/{name}"
            columns[key] = examples.column_named(name, str(self))[1]
            if spec.keep_null:
                are_null = nulls_of(examples, name)
                nothing = examples.filled(False, dtypes.bool)
                columns[key + NULL] = nothing if are_null is None else are_null
        hidden = {**examples.hidden, PASSED: {**examples.hidden.get(PASSED, {}), **self._specs}}
        return examples.replace(hidden=hidden, columns=columns)


def _cast(spec: FeatureSpec, ops: Ops, column: Any) -> Any:
    return ops.cast(column, spec.dtype)


def _filled(spec: FeatureSpec, ops: Ops, column: Any, are_null: Any) -> Any:
    if spec.dtype != dtypes.string:
        return ops.where(are_null, default_value(spec).reshape(()), column)
    known = ops.concatenate([column, ops.constant(default_value(spec).reshape(1))])
    rows = ops.count(column)
    return ops.take(known, ops.where(are_null, rows, ops.arange(rows)))


def _required(name: str, ops: Ops, column: Any, are_null: Any) -> Any:
    remedy = "Correct it there, or give its label_spec a default."
    return ops.require(~are_null, column, f"The label {name} is null in a side table. {remedy}")
