"""`Pack`: rows of one length, filled with whole examples."""

import functools
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np

from input_gen.engine.columns.varying import Varying
from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, InModes, Modes, Step
from input_gen.errors import SpecError, whole_number
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.schema import FEATURES, beside, stored_name
from input_gen.specs.structure import Path

TOO_LONG = (
    "Raise the length, drop such examples with a Filter, or cut them short with a Map, as in "
    "tokens[:length]. If the list is stored, its spec can cut it, with truncate=True. Except in an "
    "export, split=True lets them go on in other rows."
)


@gin.register(module="input_gen")
class Pack(InModes):
    """Packs several variable-length examples into each row of a fixed length.

    Pass it to a generator as `batching`. Every feature and label must be a variable-length list.
    Two keys are added for each list: `<key>_segment_ids` numbers the examples in a row from 1 and
    is 0 in the padding, and `<key>_positions` counts from 0 within each example.

    Args:
        length: The length of a packed row.
        split: Whether to cut an example that is longer than `length` into pieces, each of which is
            packed as its own example. Otherwise such an example is an error.
        modes: The modes in which examples share rows. In the other modes, and always in prediction,
            each example gets a padded row of its own.
    """

    def __init__(self, length: int, split: bool = False, *, modes: Modes = EVERY_MODE) -> None:
        super().__init__(modes)
        self.length = whole_number("Pack's length", length, least=1)
        self.split = bool(split)

    def _arguments(self) -> list[str]:
        if self.split:
            return [str(self.length), "split=True"]
        return [str(self.length)]


def lists_to_pack(examples: Examples, pack: Pack) -> dict[Path, tuple[FeatureSpec, Column]]:
    """Each list, cut where its spec says so, with the spec of a packed row."""
    if not isinstance(examples.schema.features, Mapping):
        raise SpecError(f"{pack} adds features, so the features must be a dict.")
    found = {}
    features = examples.features()
    for path, (spec, column) in features.items():
        shape = example_shape(spec)
        name = stored_name(path)
        if shape[:1] != (None,) or None in shape[1:]:
            raise SpecError(
                f"{pack} takes only lists whose length varies, but {name!r} has the shape {shape}. "
                "Leave it out of the specs, or make it such a list with a Map."
            )
        for taken in set(marks_of(path)) & features.keys():
            raise SpecError(f"{pack} adds {stored_name(taken)!r}, which is there already.")
        if spec.truncate and spec.max_shape:
            column = examples.rearrange(functools.partial(_truncated, spec), column)
        packed = FeatureSpec((pack.length, *shape[1:]), spec.dtype, pad_value=spec.pad_value)
        found[path] = packed, column
    return found


def _truncated(spec: FeatureSpec, ops: Ops, column: Any) -> Any:
    return ops.truncated(column, spec)


def marks_of(path: Path) -> tuple[Path, Path]:
    """Where a list's segment ids and positions go. Those of a bare label go among the features."""
    if not (len(path) > 1):
        path = (FEATURES, stored_name(path))
    return beside(path, "segment_ids"), beside(path, "positions")


def marks_spec(pack: Pack) -> FeatureSpec:
    return FeatureSpec((pack.length,), dtypes.int32)


class Pieces(Step):
    """What `split` does where examples do not share rows."""

    cuts = True

    def __init__(self, pack: Pack) -> None:
        super().__init__(EVERY_MODE)
        self._pack = pack

    def _arguments(self) -> list[str]:
        return [str(self._pack.length)]

    def build(self, examples: Examples, place: int) -> Examples:
        lists = lists_to_pack(examples, self._pack)
        lengths = [examples.lengths(column) for _, column in lists.values()]
        counts = examples.compute(self._counts, *lengths)
        pieces, numbers = examples.repeated(counts)
        features = {}
        for path, (spec, column) in lists.items():
            column = examples.rearrange(self._cut, column, counts, numbers)
            features[path] = spec.replace(shape=(None, *spec.shape[1:])), column
        return pieces.with_features(features)

    def _counts(self, _: Ops, *lengths: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(-(-np.max(lengths, axis=0) // self._pack.length), 1))

    def _cut(self, _: Ops, column: Varying, counts: np.ndarray, numbers: np.ndarray) -> Varying:
        """The values stay as they are, so only the shapes need repeating."""
        shapes = column.shapes.repeat(counts, axis=0)
        shapes[:, 0] = np.clip(shapes[:, 0] - self._pack.length * numbers, 0, self._pack.length)
        return Varying(column.values, shapes)


class OwnRows(Step):
    """Gives each example a row of its own, laid out as `Pack` would."""

    reshapes = True

    def __init__(self, pack: Pack) -> None:
        super().__init__(EVERY_MODE)
        self._pack = pack

    def __repr__(self) -> str:
        return repr(self._pack)

    def build(self, examples: Examples, place: int) -> Examples:
        features = {}
        marks = marks_spec(self._pack)
        for path, (spec, column) in lists_to_pack(examples, self._pack).items():
            laid_out = examples.compute(functools.partial(self._laid_out, path, spec), column)
            segments, positions = marks_of(path)
            features[path] = spec, laid_out[0]
            features[segments] = marks, laid_out[1]
            features[positions] = marks, laid_out[2]
        return examples.with_features(features)

    def _laid_out(self, path: Path, spec: FeatureSpec, ops: Ops, column: Any) -> tuple[Any, ...]:
        lengths = ops.lengths(column)
        problem = f" items, more than {self} holds. {TOO_LONG}"
        fits = lengths <= self._pack.length
        column = ops.require(fits, column, f"feature {stored_name(path)!r} has ", lengths, problem)
        places = np.arange(self._pack.length)
        is_real = ops.cast(ops.lengths(column)[:, None] > places, dtypes.int32)
        return ops.padded(column, spec), is_real, is_real * places.astype(np.int32)
