"""`Transform`: the base class of users' own transforms, which work on Arrow's record batches."""

import abc

import pyarrow as pa

from input_gen.engine.steps.step import EVERY_MODE, Modes, PythonStep
from input_gen.specs.feature_spec import FeatureSpec


class Transform(abc.ABC):
    """Changes, drops or multiplies rows, thousands at a time. Subclass it and implement `apply`.

    Its results are shuffled, sharded, cached and resumed as stored rows are. An export cannot hold
    it, and so takes examples as they are after it.

    Args:
        modes: The modes in which the transform applies.

    Attributes:
        one_to_one: Set it to `True` in a subclass that makes one row of each, in the same order.
            Then no pass is needed to count its results, and `passthrough`, `group_by` and
            `slice_by` need not call it for each row by itself.
    """

    modes: Modes = EVERY_MODE
    one_to_one: bool = False

    def __init__(self, *, modes: Modes | None = None) -> None:
        if modes is not None:
            self.modes = modes

    @abc.abstractmethod
    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns what it makes of these rows, which may be any number of rows.

        What it makes of a row must depend on that row alone. It is called from any thread, and
        from several at once.

        Args:
            rows: A column for each feature and label, named by its path, such as `user/age`. Nulls
                are still null, and images are still encoded.

        Returns:
            A record batch. A column that keeps its name and its type keeps its spec. Any other gets
            the spec that follows from its type, and is a feature unless a label had its name.
        """


class ArrowStep(PythonStep):
    """A user's `Transform` as a step. `transform_stage.py` runs it."""

    cuts = True

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform.modes)
        self.fn = transform

    def __repr__(self) -> str:
        """It is saved with a run, so it holds nothing that may differ between processes."""
        return f"{type(self.fn).__name__}()"

    def __eq__(self, other: object) -> bool:
        """A step is made anew whenever a generator's options are looked at."""
        if not isinstance(other, ArrowStep):
            return NotImplemented
        is_bound_alike = self.stated_specs == other.stated_specs
        return self.fn is other.fn and is_bound_alike and self.gives_lists == other.gives_lists

    def __hash__(self) -> int:
        return id(self.fn)

    def asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        return True
