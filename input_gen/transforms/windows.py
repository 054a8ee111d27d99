"""`Windows`: cuts episodes into stretches of steps."""

from typing import Any

import gin
import numpy as np

from input_gen.engine.columns.varying import Varying
from input_gen.engine.steps.examples import Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, Modes, Step
from input_gen.errors import SpecError, whole_number
from input_gen.order.offsets import offsets_of
from input_gen.specs.feature_spec import DENSE, FeatureSpec, example_shape, is_image
from input_gen.transforms.flat_map import common_length, items_of

_REMEDY = "If only some features are steps in time, give their specs is_sequence=True."


@gin.register(module="input_gen")
class Windows(Step):
    """Cuts sequences into sliding windows, each of which becomes an example.

    It cuts the first axis of the features whose specs have `is_sequence=True`. If there are none,
    it cuts the variable-length lists. Other features are copied into every window. Only full
    windows are kept, so a sequence shorter than `size` gives none.

    Args:
        size: The number of steps in a window.
        shift: The number of steps from the start of one window to the start of the next.
        modes: The modes in which the transform applies.
    """

    warns_of_lost_rows = True
    cuts = reshapes = True

    def __init__(self, size: int, shift: int = 1, *, modes: Modes = EVERY_MODE) -> None:
        super().__init__(modes)
        self.size = whole_number("Windows' size", size, least=1)
        self.shift = whole_number("Windows' shift", shift, least=1)

    def _arguments(self) -> list[str]:
        return [str(self.size), f"shift={self.shift}"]

    def build(self, examples: Examples, place: int) -> Examples:
        features = examples.features()
        timed = [path for path, (spec, _) in features.items() if spec.is_sequence]
        timed = timed or [path for path, (spec, _) in features.items() if is_list(spec)]
        if not timed:
            raise SpecError(
                f"{self} finds no steps to cut. Give the specs of the episodes' features "
                "is_sequence=True, or None as their first axis."
            )
        items = {}
        found = {}
        for path in timed:
            spec, column = features[path]
            items[path], found[path] = items_of(examples, column, example_shape(spec))
        lengths = common_length(examples, found, f"{self} finds", "steps", _REMEDY)
        counts = examples.compute(self._counts, lengths)
        copies, numbers = examples.repeated(counts)
        rows = examples.compute(self._rows, lengths, counts, numbers)
        windows = copies.features()
        for path in timed:
            column = examples.rearrange(self._cut, items[path], rows)
            windows[path] = self._spec(features[path][0]), column
        return copies.with_features(windows)

    def _counts(self, _: Ops, lengths: np.ndarray) -> np.ndarray:
        return np.maximum((lengths - self.size) // self.shift + 1, 0)

    def _rows(self, _: Ops, lengths: np.ndarray, counts: np.ndarray, numbers: np.ndarray) -> Any:
        """The steps of every window, among those of all the examples."""
        starts = offsets_of(lengths)[:-1].repeat(counts) + numbers * self.shift
        return (starts[:, None] + np.arange(self.size)).ravel()

    def _cut(self, ops: Ops, items: Any, rows: np.ndarray) -> Any:
        steps = ops.take(items, rows)
        if isinstance(steps, Varying):
            return ops.grouped(steps, np.full(len(rows) // self.size, self.size))
        return steps.reshape((-1, self.size, *steps.shape[1:]))

    def _spec(self, spec: FeatureSpec) -> FeatureSpec:
        step = example_shape(spec)[1:]
        varies = None in step
        holds_frames = is_image(spec) and len(step) == 3
        limits = spec.max_shape and varies and (self.size, *spec.max_shape[1:])
        return FeatureSpec(
            (self.size, *step),
            spec.dtype,
            name=spec.name,
            # These say how an export's requests hold a window.
            data_format=spec.data_format if holds_frames else None,
            fit=spec.fit if holds_frames else None,
            convert=spec.convert and holds_frames,
            pad_value=spec.pad_value,
            max_shape=limits or None,
            truncate=bool(limits) and spec.truncate,
            keep_shape=spec.keep_shape,
            layout=spec.layout if varies else DENSE,
        )


def is_list(spec: FeatureSpec) -> bool:
    """Whether its first axis varies, and is not one image's height."""
    is_one_image = is_image(spec) and len(example_shape(spec)) == 3
    return example_shape(spec)[:1] == (None,) and not is_one_image
