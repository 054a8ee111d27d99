"""One run: what each task of a cluster does, or the only process if there is none."""

import contextlib
import dataclasses
import functools
import logging
import math
import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from input_gen.binding import binding_of, expecting, weight_key_of
from input_gen.compat import load_estimator
from input_gen.engine.known_data import finish_digests, name_of
from input_gen.errors import DataError, unknown
from input_gen.generator import InputGenerator
from input_gen.modes import TRAIN
from input_gen.opening import open_input, pinned, request_specs
from input_gen.specs.files import save_specs
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import read_history
from input_gen.tf.resuming.resume import record_unknown_data
from input_gen.training import inputs, run_folder
from input_gen.training.best import Judge
from input_gen.training.breakdown import Keys
from input_gen.training.cluster import Cluster
from input_gen.training.contract.labels import Declared
from input_gen.training.devices import Estimators, session_config
from input_gen.training.estimator import compiling
from input_gen.training.evaluation import Evaluation, Results
from input_gen.training.gate.keeper import Gatekeeper
from input_gen.training.groups import GROUP_AUC, NDCG
from input_gen.training.model_fns import ModelFn, call_input_fn, call_model_fn
from input_gen.training.prefetching import Prefetcher
from input_gen.training.progress import ProgressHook
from input_gen.training.randomness import RandomnessByStep
from input_gen.training.safeguards import FiniteWeights, FitsTheCheckpoint, StepAdvances
from input_gen.training.saved_config import save_config
from input_gen.training.signals import Signals
from input_gen.training.stopping import StopOnRequest
from input_gen.training.transaction import CommitAtCheckpoint
from input_gen.training.waiting import InputWait

_SECONDS_BETWEEN_LOOKS = 1
_log = logging.getLogger("input_gen")


@dataclasses.dataclass(kw_only=True)
class Run:
    """Calling it gives the final results.

    Attributes:
        hooks: For each trainer's session.
        judging: With a `best_metric`, the arguments of `Judge` that the user has chosen.
        gatekeeper: With a `gate`, what applies it.
        keys: The columns to group and to slice the metrics by.
        commit: Writes the files that describe the folder, once there is a new checkpoint.
    """

    estimators: Estimators
    cluster: Cluster
    train_input: inputs.Input | None
    eval_inputs: dict[str, inputs.Input]
    max_steps: int | None
    eval_steps: int | None
    eval_every_steps: int | None
    hooks: Sequence[Any]
    judging: dict[str, Any] | None
    gatekeeper: Gatekeeper | None
    keys: Keys
    declared: Declared
    commit: Callable[[], None]

    def __call__(self) -> Results:
        if self.cluster.job == "ps":
            self.cluster.serve_until_done(self.cluster.start_server(session_config("cpu")))
            return {}
        self._evaluation = Evaluation(
            self.estimators, self.eval_inputs, self.eval_steps, self.keys, self.declared
        )
        self._saved: tuple[str, Results] | None = None
        if self.cluster.job == "evaluator":
            return self._follow_checkpoints()
        if self.gatekeeper:
            self.gatekeeper.require_untried(is_chief=self.cluster.is_chief)
        if isinstance(self.train_input, InputGenerator):
            self.train_input = pinned(self.train_input, TRAIN)
        if self.train_input is not None:
            self._train(inputs.input_fn_of(self.train_input, TRAIN))
        if not self.cluster.is_chief:
            return {}
        results = self._evaluate_and_save()
        if self.gatekeeper:
            self.gatekeeper.decide(self._evaluation, next(iter(results.values())))
        if self._judge:
            self._judge.report()
        return results

    @property
    def _model_dir(self) -> str:
        return self.estimators.model_dir

    @functools.cached_property
    def _judge(self) -> Judge | None:
        if not self.judging:
            return None
        # A folder may hold an AUC from 200 thresholds, which has to be measured again.
        metric = self.keys.unsliced(self.judging["metric"]).rpartition("/")[2]
        method = []
        if metric.startswith("auc"):
            method = ["every score"]
        elif metric in (GROUP_AUC, NDCG):
            method = [str(self.keys.group_by)]
        return Judge(
            model_dir=self._model_dir,
            measured_on=self._evaluation.first_input_facts() + method,
            training_data=self._training_data,
            **self.judging,
        )

    @functools.cached_property
    def _training_data(self) -> str | None:
        """Its name in the model folder. An evaluator need not be able to read it."""
        if isinstance(self.train_input, InputGenerator):
            with contextlib.suppress(OSError, DataError):
                return name_of(open_input(self.train_input, TRAIN).source, self._model_dir)
        return None

    def _is_out_of_patience(self) -> bool:
        return bool(self._judge and self._judge.is_out_of_patience())

    def _train(self, input_fn: Callable[..., Any]) -> None:
        batch_size = getattr(self.train_input, "batch_size", None)
        cluster = self.cluster
        if self.estimators.device == "tpu" and not (batch_size and self.max_steps):
            raise ValueError("Training on a TPU needs an InputGenerator and max_steps.")
        if cluster.is_chief and self.estimators.device != "tpu":
            self._require_sound_metrics()
        model_fn = self.estimators.model_fn
        first_hooks = []
        if self.estimators.jit:
            input_fn = _left_uncompiled(input_fn)
            model_fn = _with_a_compiled_step(model_fn)
        if self.estimators.prefetch_to_device:
            prefetcher = Prefetcher(self.estimators.device)
            input_fn = prefetcher.input_fn(input_fn)
            model_fn = prefetcher.model_fn(model_fn)
            first_hooks.append(prefetcher)
        estimators = dataclasses.replace(self.estimators, model_fn=model_fn)
        # A multi-worker strategy that is made or copied eagerly wants a server of its own.
        with tf.Graph().as_default(), self._chief_hooks(batch_size) as of_the_chief:
            estimator = estimators.for_training(cluster, batch_size or 0)

            def train(stop: int | None) -> None:
                with Signals() as signals:
                    hooks = [*first_hooks, *of_the_chief, *self._trainers_hooks(signals, estimator)]
                    if cluster.is_distributed and not cluster.has_servers:
                        # Only this call starts the servers. It evaluates nothing here.
                        api = load_estimator()
                        spec = api.TrainSpec(input_fn, stop, hooks)
                        api.train_and_evaluate(estimator, spec, api.EvalSpec(input_fn))
                    else:
                        estimator.train(input_fn, hooks, max_steps=stop)

            if cluster.has_servers:
                server = cluster.start_server(session_config(self.estimators.device))
            if not cluster.is_distributed:
                self._train_between_evaluations(train)
            elif not (cluster.has_servers and self._is_out_of_patience()):  # The others vote.
                train(self.max_steps)
            if cluster.has_servers:
                cluster.report_done(server)
        if self._judge and cluster.is_chief and self._is_out_of_patience():
            _log.info(
                "Training stops at step %s, as %s has not improved in %d evaluations.",
                f"{latest_step(self._model_dir):,}",
                self._judge.metric,
                self._judge.patience,
            )

    def _require_sound_metrics(self) -> None:
        """Builds the eval graph where it may be refused, so that no training goes before that."""
        generators = [x for x in self.eval_inputs.values() if isinstance(x, InputGenerator)]
        models = [binding_of(each).model for each in generators]
        has_keys = self.keys.names and self.eval_inputs
        if not (self._judge or self.gatekeeper or has_keys or any(map(weight_key_of, models))):
            return
        names = self._evaluation.metric_names()
        # Only an evaluation shows which slices there are.
        if self._judge and self.keys.unsliced(self._judge.metric) not in names:
            self._judge.require_known_metric(names)
        if self.gatekeeper and self.keys.unsliced(self.gatekeeper.gate.metric) not in names:
            raise ValueError(unknown("metric for the Gate", self.gatekeeper.gate.metric, names))

    def _trainers_hooks(self, signals: Signals, estimator: Any) -> list[Any]:
        cluster = self.cluster
        is_over = self._is_out_of_patience if cluster.is_distributed else lambda: False
        in_step = cluster.is_distributed and not cluster.has_servers
        host = cluster.trainers.index((cluster.job, cluster.index)) if cluster.is_distributed else 0
        return [
            RandomnessByStep(estimator.config.tf_random_seed, host),
            StopOnRequest(signals, is_over, in_step=in_step),
            StepAdvances(),
            FitsTheCheckpoint(self._model_dir),
            CommitAtCheckpoint(self._model_dir, self.commit),
            FiniteWeights(),
            *self.hooks,
        ]

    def _train_between_evaluations(self, train: Callable[[int | None], None]) -> None:
        every = self.eval_every_steps
        step = latest_step(self._model_dir)
        # A run may have ended between a checkpoint and its evaluation.
        if self._judge and every and step and not step % every and not self._judge.has_seen(step):
            self._evaluate_and_save()
        while not self._is_out_of_patience():
            stop = min((step // every + 1) * every, self.max_steps or math.inf) if every else None
            train(int(stop) if stop else self.max_steps)
            step = latest_step(self._model_dir)
            if not stop or stop == self.max_steps or step < stop:
                break
            self._evaluate_and_save()

    @contextlib.contextmanager
    def _chief_hooks(self, batch_size: int | None) -> Iterator[list[Any]]:
        if not self.cluster.is_chief:
            yield []
            return
        save_config(self._model_dir, warn=True)
        if isinstance(self.train_input, InputGenerator):
            # A day on which whole numbers had fractions must not change what an export takes.
            expected = binding_of(self.train_input).expected
            usual = expected and dataclasses.replace(expected, widened=frozenset())
            features = request_specs(expecting(self.train_input, usual), TRAIN)
            save_specs(features, posixpath.join(self._model_dir, run_folder.INPUT_SPECS))
        else:
            record_unknown_data(self._model_dir)
        start = latest_step(self._model_dir)
        waiting = InputWait(self._model_dir)
        bar = ProgressHook(start, self.max_steps, batch_size)
        with contextlib.closing(bar):
            if self.estimators.device == "tpu":
                yield [bar]
            else:
                yield [bar, waiting]
        waiting.close()
        step = latest_step(self._model_dir)
        if step == start:
            _log.warning("No step was trained: %s.", self._why_no_step(start))
        else:
            self.commit()
        # Once data has been trained on to its end, no later run may be in doubt about it.
        has_ended = not (self.max_steps and step >= self.max_steps)
        finish_digests(self._model_dir, waits=has_ended and not self._is_out_of_patience())
        save_config(self._model_dir, warn=False)  # Now with all that the graph has called.
        # Synchronous workers have to take part in saving, and leave their copies behind.
        for folder in tf.io.gfile.glob(posixpath.join(self._model_dir, "tmp_worker_*")):
            with contextlib.suppress(tf.errors.OpError):
                tf.io.gfile.rmtree(folder)

    def _why_no_step(self, step: int) -> str:
        if self._is_out_of_patience():
            return "the patience is used up on this data. Raise it, or give new data"
        if self.max_steps and step >= self.max_steps:
            return (
                f"the model folder is at step {step:,}, and max_steps is {self.max_steps:,}. That "
                "counts the steps on all data, so raise it, or leave it out and set num_epochs"
            )
        too_few = "the input holds too few examples for one batch"
        if step:
            return f"the model folder has been trained on all of this data already, or {too_few}"
        return too_few

    def _evaluate_and_save(self) -> Results:
        checkpoint = run_folder.require_checkpoint(self._model_dir)
        if not (self._saved and self._saved[0] == checkpoint):
            self._saved = checkpoint, self._evaluate(checkpoint)
            run_folder.save_metrics(self._model_dir, self._saved[1])
        return self._saved[1]

    def _evaluate(self, checkpoint: str) -> Results:
        results = self._evaluation.of_all(checkpoint)
        if self._judge:
            self._judge.note(checkpoint, next(iter(results.values())), self._evaluation.of_first)
        return results

    def _follow_checkpoints(self) -> Results:
        """Evaluates each new checkpoint, until training has ended."""
        results: Results = {}
        seen = None
        step = 0
        while self.eval_inputs and not (self.gatekeeper and self.gatekeeper.has_rejected()):
            checkpoint = tf.train.latest_checkpoint(self._model_dir)
            if checkpoint and checkpoint != seen:
                keep = self._judge.candidate if self._judge else contextlib.nullcontext
                try:
                    with keep(checkpoint) as kept:
                        results = self._evaluate(kept)
                    step = next(iter(results.values()))["global_step"]
                except (ValueError, FileNotFoundError, tf.errors.NotFoundError):
                    if tf.io.gfile.exists(f"{checkpoint}.index"):  # Else newer ones replaced it.
                        raise
                seen = checkpoint
            if step and self._has_ended_by(step):
                break
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return results

    def _has_ended_by(self, step: int) -> bool:
        if self.max_steps and step >= self.max_steps:
            return True
        final = (run_folder.saved_metrics(self._model_dir) or {}).values()
        if not any(step >= each["global_step"] for each in final):
            return False
        # Those results may be an earlier run's, on other data.
        end = min(each["global_step"] for each in final)
        trained = [x.content for x in read_history(self._model_dir) if x.step < end][-1:]
        if self._training_data and trained and trained != [self._training_data]:
            return False
        data_ends = self.max_steps is None or getattr(self.train_input, "num_epochs", None)
        is_endless = (
            isinstance(self.train_input, InputGenerator) and not self.train_input.num_epochs
        )
        return self._is_out_of_patience() or bool(data_ends and not is_endless)


def _left_uncompiled(input_fn: Callable[..., Any]) -> Callable[..., Any]:
    def uncompiled(params: Any, config: Any, mode: str, input_context: Any = None) -> Any:
        with compiling.left_uncompiled():
            return call_input_fn(input_fn, params, config, mode, input_context)

    return uncompiled


def _with_a_compiled_step(model_fn: ModelFn) -> ModelFn:
    def compiled(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        spec = call_model_fn(model_fn, features, labels, mode, params, config)
        return compiling.compiled(spec, features, labels)

    return compiled


def wait_for_a_checkpoint(model_dir: str) -> None:
    while not tf.train.latest_checkpoint(model_dir):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
