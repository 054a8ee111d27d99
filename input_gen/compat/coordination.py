"""The five functions through which the estimator runs a distribution strategy on a cluster.

Every task runs the same program and finds its role in `TF_CONFIG`.
"""

import copy
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_coordinator, distribute_coordinator_context

from .stand_ins import unsupported

_MODE = distribute_coordinator.CoordinatorMode.INDEPENDENT_WORKER


def init_run_config(config: Any, tf_config: dict[str, Any]) -> None:
    if config._experimental_distribute:
        unsupported("experimental_distribute", "it; set train_distribute instead")()
    cluster = tf_config.get("cluster", {})
    if not (cluster and config._train_distribute) or "master" in cluster:
        config._distribute_coordinator_mode = None
        config._init_distributed_setting_from_environment_var(tf_config)
        config._maybe_overwrite_session_config_for_distributed_training()
        return
    trainers = [(job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, ())))]
    task = (tf_config.get("task", {}).get("type"), int(tf_config.get("task", {}).get("index", 0)))
    config._distribute_coordinator_mode = _MODE
    config._service = None
    config._master = config._evaluation_master = ""
    config._task_type, config._task_id = task
    config._is_chief = [task] == trainers[:1]
    config._global_id_in_cluster = trainers.index(task) if task in trainers else None
    own_cluster = {} if task[0] == "evaluator" else cluster
    config._cluster_spec = tf.train.ClusterSpec(own_cluster)
    config._num_ps_replicas = len(own_cluster.get("ps", ()))
    config._num_worker_replicas = len(trainers) if own_cluster else 0


def should_run_distribute_coordinator(config: Any) -> bool:
    return getattr(config, "_distribute_coordinator_mode", None) is not None


def train_and_evaluate(estimator: Any, train_spec: Any, eval_spec: Any, executor: Any) -> None:
    def train(local: Any, _: Any) -> None:
        local.train(train_spec.input_fn, list(train_spec.hooks), max_steps=train_spec.max_steps)

    def evaluate(local: Any, _: Any) -> None:
        executor(local, train_spec, eval_spec).run_evaluator()

    _coordinate(estimator, estimator.config.train_distribute, train, evaluate)


def estimator_train(estimator: Any, train: Callable[..., Any], hooks: Any) -> None:
    _coordinate(estimator, estimator.config.train_distribute, lambda *own: train(*own, hooks))


def estimator_evaluate(estimator: Any, evaluate: Callable[..., Any], hooks: Any) -> Any:
    return _coordinate(
        estimator, estimator.config.eval_distribute, lambda *own: evaluate(*own, hooks)
    )


def _coordinate(
    estimator: Any,
    strategy: Any,
    work: Callable[..., Any],
    evaluate: Callable[..., Any] | None = None,
) -> Any:
    """Starts this task's server, and calls its function with an estimator that is bound to it."""

    def bound(function: Callable[..., Any], role: str) -> Callable[[Any], Any]:
        def run(configured: Any) -> Any:
            local = copy.copy(estimator)
            local._config = config = copy.copy(estimator._config)
            config._distribute_coordinator_mode = None
            config._master = (
                distribute_coordinator_context.get_current_worker_context().master_target
            )
            setattr(config, f"_{role}_distribute", configured)
            setattr(local, f"_{role}_distribution", configured)
            return function(local, configured)

        return run

    return distribute_coordinator.run_distribute_coordinator(
        bound(work, "train"),
        strategy,
        bound(evaluate or work, "eval"),
        estimator.config.eval_distribute,
        mode=_MODE,
        session_config=estimator.config.session_config,
    )
