"""`Survey`: what a model learns of its training data before it builds a graph."""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from input_gen.binding import binding_of, weight_key_of
from input_gen.engine.known_data import name_of
from input_gen.errors import SpecError
from input_gen.inspection.analysis import Analysis, analyze_a_sample
from input_gen.modes import TRAIN
from input_gen.opening import open_input
from input_gen.specs.classes import Classes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import seen_part
from input_gen.specs.schema import FEATURES, LABELS, Schema, stored_name
from input_gen.tf.preprocess import output_schema
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import latest_use, read_history
from input_gen.training.contract.labels import classes_among
from input_gen.training.contract.sample import sample_of

_ROWS = 40_000
_CELLS = 2 * 10**6
_WORDS = 200_000
_ROWS_QUICK_TO_COUNT = 2 * 10**6


class Survey:
    """Tells a model about its training data. Each fact is found only if it is asked for.

    Args:
        generator: The training input, as `for_model` gives it.
    """

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    @classmethod
    def of_analysis(cls, analysis: Analysis) -> "Survey":
        """Returns one that knows only what an `Analysis` says."""

        def spec(facts: Mapping[str, Any]) -> FeatureSpec:
            least, most = facts["length"]
            return FeatureSpec((most or None if least == most else None,), facts["dtype"])

        survey = cls(None)
        survey.analysis = analysis
        survey.rows = analysis.examples
        stored = analysis.feature_spec or {k: spec(x) for k, x in analysis.features.items()}
        vars(survey).update(
            dict.fromkeys(("_stored", "_given"), Schema(stored, analysis.label_spec))
        )
        return survey

    @functools.cached_property
    def analysis(self) -> Analysis:
        """An `Analysis` of a bounded number of shuffled rows."""
        columns = len(self._given.specs)
        rows = max(min(_ROWS, _CELLS // columns), 100)
        return analyze_a_sample(self.generator, rows, min(max(_WORDS // columns, 100), 10_000))

    @functools.cached_property
    def rows(self) -> int | None:
        """About how many rows there are. For Python code, that is known only if they are few."""
        estimate = open_input(self.generator, TRAIN).source.size.examples
        if estimate is None:
            if self.analysis.examples < _ROWS:
                return self.analysis.examples
            return None
        return (estimate < _ROWS_QUICK_TO_COUNT and self.generator.num_examples(TRAIN)) or estimate

    @functools.cached_property
    def features(self) -> dict[str, FeatureSpec]:
        """The specs of the features that the model gets, by name."""
        own = self._given
        return {stored_name(x): own.specs[key] for key, x in own.paths.items() if x[0] == FEATURES}

    @property
    def labels(self) -> list[FeatureSpec]:
        """The specs of the labels that the model gets."""
        return [x for key, x in self._given.specs.items() if self._given.paths[key][0] != FEATURES]

    @property
    def held_classes(self) -> Mapping[str, Classes]:
        """The classes that the model folder's contract holds each label to, in their `values`."""
        expected = self.generator and binding_of(self.generator).expected
        if not expected:
            return {}
        return expected.classes

    def time_unit_of(self, name: str) -> str | None:
        """Returns the `time_unit` of a feature, if it still is the stored time."""
        spec = self._stored.specs.get(f"{FEATURES}/{name}")
        if spec and spec.dtype == self.features[name].dtype:
            return spec.time_unit
        return None

    def label(self, weight_key: str | None) -> tuple[str, dict[str, Any]]:
        """Returns the only label's stored name, and its facts as in `Analysis.labels`."""
        labels = {k: x for k, x in self.analysis.labels.items() if k != weight_key}
        if len(labels) != 1:
            raise SpecError(
                f"This model needs exactly one label, but it gets {len(labels)}. Set label_keys to "
                "its column."
            )
        ((name, facts),) = labels.items()
        stored = self._stored.specs
        spec = stored.get(f"{LABELS}/{name}") or stored.get(LABELS)
        return str(spec.name) if spec else name, facts

    def classes_of(self, name: str, *, is_forced: bool) -> Sequence[Any] | None:
        """Returns a label's classes, or `None`. With `is_forced`, any whole numbers are some."""
        # The contract's are of all rows, and hold unless preprocessing has made other labels.
        _, facts = self.label(weight_key_of(self.generator and binding_of(self.generator).model))
        counts = dict(zip(facts["vocabulary"] or (), facts["vocabulary_counts"] or (), strict=True))
        if name in (known := self.held_classes) and counts:
            own = known[name]
            values = (
                range(len(own.values))
                if own.are_names and facts["dtype"] != "string"
                else own.values
            )
            if counts.keys() <= set(values):
                return list(values)
        is_whole = facts["is_vocabulary_complete"]
        is_certain = is_forced or facts["dtype"] == "string" or len(counts) == 2
        found = classes_among(collections.Counter(counts), is_certain)
        if found and is_whole:
            return list(found.values)
        return None

    def new_ids(self, names: Sequence[str]) -> int:
        """Returns at most about how many different values these columns have."""
        sample = sample_of(self.generator, TRAIN)
        total = 0.0
        for name in names:
            column = sample.columns.get(name)
            if column is None:
                total += self.rows or 0
                continue
            seen = len(set(column.values.tolist()))
            more = (self.rows or column.rows) / column.rows
            total += seen * more ** min(seen / max(len(column.values), 1), 1)
        return math.ceil(total)

    def use_in(self, model_dir: str) -> tuple[str, int]:
        """Returns the data's name in a model folder, and the steps that it has been trained for."""
        source = open_input(self.generator, TRAIN).source
        name = name_of(source, model_dir)
        earlier = latest_use(
            read_history(model_dir), latest_step(model_dir), name, source.identity()
        )
        if not earlier:
            return name, 0
        period, end = earlier
        return name, period.steps_by(end)

    @functools.cached_property
    def _stored(self) -> Schema:
        return seen_part(open_input(self.generator, TRAIN).source.schema)

    @functools.cached_property
    def _given(self) -> Schema:
        steps = open_input(self.generator, TRAIN).preprocessors
        return output_schema(self._stored, steps, TRAIN)
