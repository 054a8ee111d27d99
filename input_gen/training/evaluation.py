"""Evaluates checkpoints on a run's eval inputs."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from input_gen.base.fingerprints import of_values
from input_gen.base.modes import EVAL
from input_gen.generator import InputGenerator, open_input
from input_gen.training import inputs, run_folder
from input_gen.training.bridge.internals import tpu_shape
from input_gen.training.devices import Estimators
from input_gen.training.metrics import AVERAGE_LOSS
from input_gen.training.model_fns import call_model_fn

Results = dict[str, dict[str, Any]]


class Evaluation:
    """Making one looks at the data, so a mistake in an eval input shows before training does."""

    def __init__(
        self, estimators: Estimators, named: Mapping[str, inputs.Input], steps: int | None
    ) -> None:
        self._estimators, self._inputs, self._steps = estimators, named, steps
        self._input_fns = {name: inputs.input_fn_of(x, EVAL) for name, x in named.items()}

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
            steps = ", ".join(filter(None, map(repr, found.traits.made_by)))
            data = of_values(found.fingerprint(), steps) if steps else found.fingerprint()
        return [data, self._steps]

    def metric_names(self) -> set[str]:
        """Builds the first input's graph, and runs nothing."""

        class Built(Exception):
            pass

        def naming(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
            spec = call_model_fn(self._estimators.model_fn, features, labels, mode, params, config)
            names.update(spec.eval_metric_ops)
            raise Built

        names = {"loss", "global_step"}
        with contextlib.suppress(Built):
            estimator = dataclasses.replace(self._estimators, model_fn=naming).local()
            estimator.evaluate(self._input_fns[self._first])
        return names - {AVERAGE_LOSS}

    @property
    def _first(self) -> str:
        return next(iter(self._inputs))

    def _evaluate(self, name: str, checkpoint: str) -> dict[str, Any]:
        source, estimator, steps = self._inputs[name], self._estimators.local(), self._steps
        if self._estimators.device == "tpu" and isinstance(source, InputGenerator):
            estimator = self._estimators.on_tpu(source.batch_size)
            whole = inputs.tpu_eval_steps(source, *tpu_shape(estimator))
            steps = min(steps or whole, whole)
        folder = None if name == "eval" else name
        found = estimator.evaluate(
            self._input_fns[name], steps, checkpoint_path=checkpoint, name=folder
        )
        return run_folder.as_plain(found)
