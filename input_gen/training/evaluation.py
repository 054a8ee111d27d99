"""Evaluates checkpoints on a run's eval inputs."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from input_gen.binding import binding_of, derived, transform_options
from input_gen.errors import SpecError, unknown
from input_gen.generator import InputGenerator
from input_gen.io.fingerprints import of_values
from input_gen.lazy import tf
from input_gen.modes import EVAL
from input_gen.opening import open_input
from input_gen.specs.expected import with_a_default
from input_gen.specs.hidden import PASSED, without_hidden
from input_gen.tf.columns.layouts import gather_rows
from input_gen.tf.equality import comparing_values
from input_gen.training import inputs, run_folder
from input_gen.training.breakdown import Keys
from input_gen.training.contract.labels import Declared
from input_gen.training.devices import Estimators
from input_gen.training.estimator import internals
from input_gen.training.lists import with_group_sizes
from input_gen.training.metrics import AVERAGE_LOSS
from input_gen.training.model_fns import ModelFn, call_model_fn
from input_gen.training.passthrough import stored_specs
from input_gen.training.scores import publishing, scores_of
from input_gen.training.tasks import Breakdowns
from input_gen.transforms.group import GROUP_SIZE

Results = dict[str, dict[str, Any]]
_UPDATE = "breakdown"
_log = logging.getLogger("input_gen")


class Evaluation:
    """Making one looks at the data, so a mistake in an eval input shows before training does."""

    def __init__(
        self,
        estimators: Estimators,
        named: Mapping[str, inputs.Input],
        steps: int | None,
        keys: Keys,
        head: Declared,
    ) -> None:
        if keys.names and estimators.device == "tpu":
            raise ValueError("group_by and slice_by do not work on a TPU. Evaluate on a CPU.")
        self._estimators = estimators
        self.steps = steps
        self.keys = keys
        self._head = head
        self._inputs = {name: self.with_columns(x) for name, x in named.items()}
        self._input_fns = {name: inputs.input_fn_of(x, EVAL) for name, x in self._inputs.items()}

    def of_all(self, checkpoint: str) -> Results:
        return {name: self._evaluate(name, checkpoint) for name in self._inputs}

    def of_first(self, checkpoint: str, name: str | None = None) -> dict[str, Any]:
        """`name` is for TensorBoard, if the results are not to join that input's own."""
        return self._evaluate(self._first, checkpoint, name)

    def on(self, named: Mapping[str, inputs.Input]) -> "Evaluation":
        return Evaluation(self._estimators, named, None, self.keys, self._head)

    def with_columns(self, source: Any) -> Any:
        """A generator that also passes what the metrics need, and the model does not see."""
        if not isinstance(source, InputGenerator) or binding_of(source).passed:
            return source
        return with_group_sizes(_with_columns(source, self.keys.names), EVAL, self.keys.names)[0]

    def first_input_facts(self) -> list[Any]:
        """Its results can be compared with those of another run only if these are the same."""
        source = self._inputs[self._first]
        data = None
        if isinstance(source, InputGenerator):
            found = open_input(source, EVAL).source
            steps = ", ".join(filter(None, map(repr, found.origin.made_by)))
            data = of_values(found.fingerprint(), steps) if steps else found.fingerprint()
        return [data, self.steps]

    def metric_names(self) -> set[str]:
        """Builds the first input's graph, and runs nothing."""

        class Built(Exception):
            pass

        def naming(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
            spec = call_model_fn(model_fn, features, labels, mode, params, config)
            names.update(spec.eval_metric_ops, breakdowns.names())
            raise Built

        names = {"loss", "global_step"}
        model_fn, breakdowns = self._measuring(self._first)
        with contextlib.suppress(Built):
            estimator = dataclasses.replace(self._estimators, model_fn=naming).local()
            estimator.evaluate(self._input_fns[self._first])
        return names - {AVERAGE_LOSS, _UPDATE}

    @property
    def _first(self) -> str:
        return next(iter(self._inputs))

    def _evaluate(self, name: str, checkpoint: str, shown_as: str | None = None) -> dict[str, Any]:
        source = self._inputs[name]
        steps = self.steps
        folder = shown_as or name
        if folder == "eval":
            folder = ""
        model_fn, breakdowns = self._measuring(name)
        estimator = dataclasses.replace(self._estimators, model_fn=model_fn).local()
        if self._estimators.device == "tpu" and isinstance(source, InputGenerator):
            estimator = self._estimators.on_tpu(source.batch_size)
            whole = inputs.tpu_eval_steps(source, *internals.tpu_shape(estimator))
            steps = min(steps or whole, whole)
        found = estimator.evaluate(
            self._input_fns[name], steps, checkpoint_path=checkpoint, name=folder
        )
        own = run_folder.as_plain(found)
        if self._estimators.device == "tpu" and "auc" in own:
            _log.warning("On a TPU, auc is an estimate from thresholds. On a CPU it is exact.")
        added = breakdowns.results(own)
        _write_summaries(estimator.eval_dir(folder), own["global_step"], added, breakdowns.curves())
        return dict(sorted((own | added).items()))

    def _measuring(self, name: str) -> tuple[ModelFn, Breakdowns]:
        """The model, with each batch's scores also given to new `Breakdowns`."""
        source = self._inputs[name]
        passed = binding_of(source).passed if isinstance(source, InputGenerator) else {}
        breakdowns = Breakdowns(self.keys, {key: x.time_unit for key, x in passed.items()})

        def model_fn(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
            own, hidden = without_hidden(features)
            columns = dict(hidden.get(PASSED) or (own if isinstance(own, Mapping) else {}))
            for key in (key for key in self.keys.names if key not in columns):
                raise SpecError(unknown("column to group or slice by", key, columns))
            with publishing() as facts:
                spec = call_model_fn(self._estimators.model_fn, own, labels, mode, params, config)
            if "rows" in facts:  # The model has left the padding out.
                own, columns = gather_rows((own, columns), facts["rows"])
            sizes = columns.pop(GROUP_SIZE, None)
            with comparing_values():
                scored = scores_of(own, labels, spec.predictions, facts, self._head, sizes)
            update = breakdowns.update(scored, columns)
            if update is None:
                return spec
            # An Estimator reports nothing for an empty string.
            added = {_UPDATE: (tf.constant(b""), update)}
            return spec._replace(eval_metric_ops={**spec.eval_metric_ops, **added})

        return model_fn, breakdowns


def _with_columns(source: InputGenerator, names: Sequence[str]) -> InputGenerator:
    """A generator reads these stored or joined columns too, which the model does not see."""
    if not names:
        return source
    joined = {
        name: x for name, x in transform_options(source).joined(EVAL).items() if name in names
    }
    stored = [name for name in names if name not in joined]
    specs = {name: with_a_default(x).replace(name=name) for name, x in joined.items()}
    if stored:
        specs |= stored_specs(source, EVAL, stored, "column to group or slice by")
    for key, spec in specs.items():
        if not (spec.shape or spec.is_sequence or spec.default is None):
            specs[key] = spec.replace(keep_null=True)  # Its default would put it in the slice of 0.
    return derived(source, passed=specs)


def _write_summaries(
    folder: str, step: int, values: Mapping[str, Any], curves: Mapping[str, bytes]
) -> None:
    summary = tf.compat.v1.Summary()
    for name, value in values.items():
        summary.value.add(tag=name, simple_value=value)
    for name, png in curves.items():
        summary.value.add(tag=name).image.encoded_image_string = png
    if summary.value:
        writer = tf.compat.v1.summary.FileWriterCache.get(folder)
        writer.add_summary(summary, step)
        writer.flush()
