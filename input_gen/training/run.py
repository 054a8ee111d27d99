"""One run: what each task of a cluster does, or the only process if there is none."""

import contextlib
import dataclasses
import logging
import math
import posixpath
import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from input_gen.base.modes import EVAL, TRAIN
from input_gen.generator import InputGenerator, open_input, pinned
from input_gen.pipeline.checkpoints import latest_step
from input_gen.pipeline.resume import record_unknown_data
from input_gen.specs.files import save_specs
from input_gen.training import inputs, run_folder
from input_gen.training.bridge import load_estimator, tpu_shape
from input_gen.training.cluster import Cluster
from input_gen.training.devices import Estimators, session_config
from input_gen.training.progress import ProgressHook
from input_gen.training.safeguards import FiniteWeights, StepAdvances
from input_gen.training.saved_config import save_config
from input_gen.training.starting_weights import WarmStatistics

Results = dict[str, dict[str, Any]]

_SECONDS_BETWEEN_LOOKS = 1
_log = logging.getLogger("input_gen")


@dataclasses.dataclass
class Run:
    estimators: Estimators
    cluster: Cluster
    train_input: inputs.Input | None
    eval_inputs: dict[str, inputs.Input]
    max_steps: int | None
    eval_steps: int | None
    eval_every_steps: int | None

    def __call__(self) -> Results:
        if self.cluster.job == "ps":
            self.cluster.serve_until_done(self.cluster.start_server(session_config("cpu")))
            return {}
        # These look at the data, so a mistake in an eval input shows before training does.
        self._eval_fns = {name: inputs.input_fn_of(x, EVAL) for name, x in self.eval_inputs.items()}
        if self.cluster.job == "evaluator":
            return self._follow_checkpoints()
        if isinstance(self.train_input, InputGenerator):
            self.train_input = pinned(self.train_input, TRAIN)
        if self.train_input is not None:
            self._train(inputs.input_fn_of(self.train_input, TRAIN))
        return self._evaluate_and_save() if self.cluster.is_chief else {}

    @property
    def _model_dir(self) -> str:
        return self.estimators.model_dir

    def _train(self, input_fn: Callable[..., Any]) -> None:
        batch_size = getattr(self.train_input, "batch_size", None)
        if self.estimators.device == "tpu" and not (batch_size and self.max_steps):
            raise ValueError("Training on a TPU needs an InputGenerator and max_steps.")
        # A multi-worker strategy that is made or copied eagerly wants a server of its own.
        with tf.Graph().as_default(), self._chief_hooks(batch_size) as hooks:
            hooks = [*hooks, StepAdvances(), FiniteWeights()]
            if self.estimators.warm_start_from is not None:
                hooks.append(WarmStatistics(self.estimators.warm_start_from))
            estimator = self.estimators.for_training(self.cluster, batch_size or 0)
            if self.cluster.has_servers:
                server = self.cluster.start_server(session_config(self.estimators.device))
                estimator.train(input_fn, hooks, max_steps=self.max_steps)
                self.cluster.report_done(server)
            elif self.cluster.is_distributed:
                # The stock estimator starts its servers only this way. Nothing is evaluated here.
                api = load_estimator()
                spec = api.TrainSpec(input_fn, self.max_steps, hooks)
                api.train_and_evaluate(estimator, spec, api.EvalSpec(input_fn))
            else:
                for stop in self._stops():
                    estimator.train(input_fn, hooks, max_steps=stop)
                    if stop == self.max_steps or latest_step(self._model_dir) < (stop or 0):
                        break
                    self._evaluate_and_save()

    def _stops(self) -> Iterator[int | None]:
        while self.eval_every_steps:
            stop = (
                latest_step(self._model_dir) // self.eval_every_steps + 1
            ) * self.eval_every_steps
            if self.max_steps and stop >= self.max_steps:
                break
            yield stop
        yield self.max_steps

    @contextlib.contextmanager
    def _chief_hooks(self, batch_size: int | None) -> Iterator[list[Any]]:
        if not self.cluster.is_chief:
            yield []
            return
        save_config(self._model_dir, warn=True)
        if isinstance(self.train_input, InputGenerator):
            features = open_input(self.train_input, TRAIN).source.schema.features
            save_specs(features, posixpath.join(self._model_dir, run_folder.INPUT_SPECS))
        else:
            record_unknown_data(self._model_dir)
        start = latest_step(self._model_dir)
        with contextlib.closing(ProgressHook(start, self.max_steps, batch_size)) as bar:
            yield [bar]
        if latest_step(self._model_dir) == start:
            _log.warning("No step was trained: %s.", self._why_no_step(start))
        save_config(self._model_dir, warn=False)  # Now with all that the graph has called.
        # Synchronous workers have to take part in saving, and leave their copies behind.
        for folder in tf.io.gfile.glob(posixpath.join(self._model_dir, "tmp_worker_*")):
            with contextlib.suppress(tf.errors.OpError):
                tf.io.gfile.rmtree(folder)

    def _why_no_step(self, step: int) -> str:
        if self.max_steps and step >= self.max_steps:
            return (
                f"the model folder is at step {step:,}, and max_steps is {self.max_steps:,}. That "
                "counts the steps on all data, so raise it, or leave it out and set num_epochs"
            )
        used_up = "the model folder has been trained on all of this data already, or " * bool(step)
        return f"{used_up}the input holds too few examples for one batch"

    def _evaluate_and_save(self) -> Results:
        results = self._evaluate(run_folder.require_checkpoint(self._model_dir))
        run_folder.save_metrics(self._model_dir, results)
        return results

    def _evaluate(self, checkpoint: str) -> Results:
        results = {}
        for name, source in self.eval_inputs.items():
            estimator, steps = self.estimators.local(), self.eval_steps
            if self.estimators.device == "tpu" and isinstance(source, InputGenerator):
                estimator = self.estimators.on_tpu(source.batch_size)
                whole = inputs.tpu_eval_steps(source, *tpu_shape(estimator))
                steps = min(steps or whole, whole)
            folder = None if name == "eval" else name
            found = estimator.evaluate(
                self._eval_fns[name], steps, checkpoint_path=checkpoint, name=folder
            )
            results[name] = run_folder.as_plain(found)
        return results

    def _follow_checkpoints(self) -> Results:
        """Evaluates each new checkpoint for TensorBoard, until training has ended."""
        results: Results = {}
        seen, step = None, 0
        while self.eval_inputs:
            checkpoint = tf.train.latest_checkpoint(self._model_dir)
            if checkpoint != seen:
                try:
                    results = self._evaluate(checkpoint)
                    step = next(iter(results.values()))["global_step"]
                except (ValueError, tf.errors.NotFoundError):
                    if tf.io.gfile.exists(f"{checkpoint}.index"):  # Else newer ones replaced it.
                        raise
                seen = checkpoint
            final = (run_folder.saved_metrics(self._model_dir) or {}).values()
            ends = [each["global_step"] for each in final] if self._data_ends() else []
            if step and step >= min([self.max_steps or math.inf, *ends]):
                break
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return results

    def _data_ends(self) -> bool:
        return self.max_steps is None or bool(getattr(self.train_input, "num_epochs", None))
