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
from input_gen.tf.equality import comparing_values
from input_gen.training import inputs, run_folder
from input_gen.training.breakdown import Breakdown, Keys
from input_gen.training.contract.labels import Declared
from input_gen.training.devices import Estimators
from input_gen.training.estimator import internals
from input_gen.training.metrics import AVERAGE_LOSS
from input_gen.training.model_fns import ModelFn, call_model_fn
from input_gen.training.passthrough import stored_specs
from input_gen.training.scores import Scored, publishing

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
        self._steps = steps
        self._keys = keys
        self._head = head
        self._inputs = {name: _with_columns(x, keys.names) for name, x in named.items()}
        self._input_fns = {name: inputs.input_fn_of(x, EVAL) for name, x in self._inputs.items()}

    def of_all(self, checkpoint: str) -> Results:
        return {name: self._evaluate(name, checkpoint) for name in self._inputs}

    def of_first(self, checkpoint: str) -> dict[str, Any]:
        return self._evaluate(self._first, checkpoint)

    def first_input_facts(self) -> list[Any]:
        """Its results can be compared with those of another run only if these are the same."""
        source = self._inputs[self._first]
        data = None
        if isinstance(source, InputGenerator):
            found = open_input(source, EVAL).source
            steps = ", ".join(filter(None, map(repr, found.origin.made_by)))
            data = of_values(found.fingerprint(), steps) if steps else found.fingerprint()
        return [data, self._steps]

    def metric_names(self) -> set[str]:
        """Builds the first input's graph, and runs nothing."""

        class Built(Exception):
            pass

        def naming(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
            spec = call_model_fn(model_fn, features, labels, mode, params, config)
            names.update(spec.eval_metric_ops, breakdown.names)
            raise Built

        names = {"loss", "global_step"}
        (model_fn, breakdown) = self._measuring(self._first)
        with contextlib.suppress(Built):
            estimator = dataclasses.replace(self._estimators, model_fn=naming).local()
            estimator.evaluate(self._input_fns[self._first])
        return names - {AVERAGE_LOSS, _UPDATE}

    @property
    def _first(self) -> str:
        return next(iter(self._inputs))

    def _evaluate(self, name: str, checkpoint: str) -> dict[str, Any]:
        source = self._inputs[name]
        steps = self._steps
        folder = None if name == "eval" else name
        model_fn, breakdown = self._measuring(name)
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
        added = breakdown.results(own)
        _write_summaries(estimator.eval_dir(folder), own["global_step"], added, breakdown.curve())
        return dict(sorted((own | added).items()))

    def _measuring(self, name: str) -> tuple[ModelFn, Breakdown]:
        """The model, with each batch's scores also given to a new `Breakdown`."""
        source = self._inputs[name]
        passed = binding_of(source).passed if isinstance(source, InputGenerator) else {}
        breakdown = Breakdown(self._keys, {key: x.time_unit for key, x in passed.items()})

        def model_fn(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
            own, hidden = without_hidden(features)
            columns = hidden.get(PASSED) or (own if isinstance(own, Mapping) else {})
            for key in (key for key in self._keys.names if key not in columns):
                raise SpecError(unknown("column to group or slice by", key, columns))
            with publishing() as facts:
                spec = call_model_fn(self._estimators.model_fn, own, labels, mode, params, config)
            with comparing_values():
                scored = Scored.of(own, labels, spec.predictions, facts, self._head)
            update = breakdown.update(scored, columns)
            if update is None:
                return spec
            # An Estimator reports nothing for an empty string.
            added = {_UPDATE: (tf.constant(b""), update)}
            return spec._replace(eval_metric_ops={**spec.eval_metric_ops, **added})

        return model_fn, breakdown


def _with_columns(source: inputs.Input, names: Sequence[str]) -> inputs.Input:
    """A generator reads these stored or joined columns too, which the model does not see."""
    if not (names and isinstance(source, InputGenerator)):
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


def _write_summaries(folder: str, step: int, values: Mapping[str, Any], png: bytes | None) -> None:
    summary = tf.compat.v1.Summary()
    for name, value in values.items():
        summary.value.add(tag=name, simple_value=value)
    if png:
        summary.value.add(tag="calibration_curve").image.encoded_image_string = png
    if summary.value:
        writer = tf.compat.v1.summary.FileWriterCache.get(folder)
        writer.add_summary(summary, step)
        writer.flush()
