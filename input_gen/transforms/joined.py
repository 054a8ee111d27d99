"""Makes labels, or columns to slice by, of features that a `Join` has added."""

from collections.abc import Mapping

from input_gen.base.errors import SpecError
from input_gen.base.lazy import tf
from input_gen.base.modes import PREDICT
from input_gen.runtime.graphs import require
from input_gen.specs.feature_spec import FeatureSpec, default_value
from input_gen.specs.hidden import PASSED
from input_gen.specs.schema import FEATURES, NULL, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.examples import Examples
from input_gen.transforms.nulls import nulls_of
from input_gen.transforms.transform import EVERY_MODE, Transform


class AsLabels(Transform):
    """In prediction it leaves them out.

    Args:
        labels: By a feature's name, its path as a label, and the spec that it is to meet, if any.
    """

    _reshapes = True

    def __init__(self, labels: Mapping[str, tuple[Path, FeatureSpec | None]]) -> None:
        super().__init__(EVERY_MODE)
        self._labels = labels

    def _arguments(self) -> list[str]:
        return list(map(repr, self._labels))

    def _apply(self, examples: Examples, place: int) -> Examples:
        leaves = examples.features()
        for path in [each for each in leaves if stored_name(each) in self._labels]:
            name = stored_name(path)
            spec, column = leaves.pop(path)
            if examples.mode == PREDICT:
                continue
            label_path, wanted = self._labels[name]
            if wanted and wanted.dtype != spec.dtype:
                if not wanted.dtype.is_floating or spec.dtype == tf.string:
                    raise SpecError(
                        f"The label {name!r} is {spec.dtype.name} in its side table, but its spec "
                        f"says {wanted.dtype.name}. Give that table a feature_spec or dtypes."
                    )
                spec, column = FeatureSpec(spec.shape, wanted.dtype), tf.cast(column, wanted.dtype)
            are_null = nulls_of(examples, name)
            if are_null is not None and wanted and wanted.default is not None and not spec.shape:
                column = tf.where(are_null, default_value(wanted).reshape(()), column)
            elif are_null is not None:
                problem = (
                    f"The label {name} is null in a side table. Correct it there, or give its "
                    "label_spec a default."
                )
                column = require(~are_null, column, problem)
            leaves[label_path] = spec.replace(name=name, default=None), column
        return examples.with_features(leaves)


class AsPassed(Transform):
    """Copies features to the hidden ones that evaluation groups and slices by."""

    def __init__(self, specs: Mapping[str, FeatureSpec]) -> None:
        super().__init__(EVERY_MODE)
        self._specs = specs

    def _apply(self, examples: Examples, place: int) -> Examples:
        columns = dict(examples.columns)
        for name, spec in self._specs.items():
            key = f"{FEATURES}/{PASSED}/{name}"
            columns[key] = examples.column_named(name, str(self))[1]
            if spec.keep_null:
                are_null = nulls_of(examples, name)
                nothing = tf.zeros([examples.count], tf.bool)
                columns[key + NULL] = nothing if are_null is None else are_null
        hidden = {**examples.hidden, PASSED: {**examples.hidden.get(PASSED, {}), **self._specs}}
        return examples.replace(hidden=hidden, columns=columns)
