"""`Survey`: what a model learns of its training data before it builds a graph."""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import input_gen as ig
from input_gen.base.modes import TRAIN
from input_gen.contract.labels import classes_among
from input_gen.contract.sample import sample_of
from input_gen.generator import open_input
from input_gen.inspection.analysis import analyze_a_sample
from input_gen.pipeline.preprocess import output_schema
from input_gen.specs.classes import Classes
from input_gen.specs.hidden import seen_part
from input_gen.specs.schema import FEATURES, LABELS, Schema, stored_name

_ROWS, _CELLS, _WORDS = 40_000, 2 * 10**6, 200_000
_ROWS_QUICK_TO_COUNT = 2 * 10**6


class Survey:
    """Each fact is found only if it is asked for. The generator is bound to the model."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    @classmethod
    def of_analysis(cls, analysis: ig.Analysis) -> "Survey":
        def spec(facts: Mapping[str, Any]) -> ig.FeatureSpec:
            least, most = facts["length"]
            return ig.FeatureSpec((most or None if least == most else None,), facts["dtype"])

        survey = cls(None)
        survey.analysis, survey.rows = analysis, analysis.examples
        stored = analysis.feature_spec or {k: spec(x) for k, x in analysis.features.items()}
        survey._stored = survey._given = Schema(stored, analysis.label_spec)
        return survey

    @functools.cached_property
    def analysis(self) -> ig.Analysis:
        """Of a bounded number of shuffled rows."""
        columns = len(self._given.specs)
        rows = max(min(_ROWS, _CELLS // columns), 100)
        return analyze_a_sample(self.generator, rows, min(max(_WORDS // columns, 100), 10_000))

    @functools.cached_property
    def rows(self) -> int | None:
        """About how many there are. For Python code, that is known only if they are few."""
        estimate = open_input(self.generator, TRAIN).source.traits.examples
        if estimate is None:
            return self.analysis.examples if self.analysis.examples < _ROWS else None
        return (estimate < _ROWS_QUICK_TO_COUNT and self.generator.num_examples(TRAIN)) or estimate

    @functools.cached_property
    def features(self) -> dict[str, ig.FeatureSpec]:
        """What the model gets, by name."""
        own = self._given
        return {stored_name(x): own.specs[key] for key, x in own.paths.items() if x[0] == FEATURES}

    @property
    def labels(self) -> list[ig.FeatureSpec]:
        return [x for key, x in self._given.specs.items() if self._given.paths[key][0] != FEATURES]

    @property
    def held_classes(self) -> Mapping[str, Classes]:
        """Those of the model folder's contract."""
        expected = self.generator and self.generator._expected
        return expected.classes if expected else {}

    def time_unit_of(self, name: str) -> str | None:
        spec = self._stored.specs.get(f"{FEATURES}/{name}")
        return spec.time_unit if spec and spec.dtype == self.features[name].dtype else None

    def label(self, weight_key: str | None) -> tuple[str, dict[str, Any]]:
        """Its stored name, and its facts."""
        labels = {k: x for k, x in self.analysis.labels.items() if k != weight_key}
        if len(labels) != 1:
            raise ig.SpecError(
                f"This model needs exactly one label, but it gets {len(labels)}. Set label_keys to "
                "its column."
            )
        ((name, facts),) = labels.items()
        stored = self._stored.specs
        spec = stored.get(f"{LABELS}/{name}") or stored.get(LABELS)
        return str(spec.name) if spec else name, facts

    def classes_of(self, name: str, *, is_forced: bool) -> Sequence[Any] | None:
        """The contract's, which are of all rows, unless preprocessing has made other labels."""
        facts = self.label(getattr(self.generator and self.generator._model, "weight_key", None))[1]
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
        return list(found.values) if found and is_whole else None

    def new_ids(self, names: Sequence[str]) -> int:
        """At most about how many different values these columns have."""
        sample, total = sample_of(self.generator, TRAIN), 0.0
        for name in names:
            if (column := sample.columns.get(name)) is None:
                total += self.rows or 0
                continue
            seen, more = len(set(column.values.tolist())), (self.rows or column.rows) / column.rows
            total += seen * more ** min(seen / max(len(column.values), 1), 1)
        return math.ceil(total)

    @functools.cached_property
    def _stored(self) -> Schema:
        return seen_part(open_input(self.generator, TRAIN).source.schema)

    @functools.cached_property
    def _given(self) -> Schema:
        steps = open_input(self.generator, TRAIN).preprocessors
        return output_schema(self._stored, steps, TRAIN)
