"""Keeps a moving average of each weight, and has evaluation and exports use it."""

from typing import Any

import tensorflow as tf

from input_gen.compat.internals import saved_name
from input_gen.modes import TRAIN
from input_gen.training.variables import copies_of, own_optimizer_of

_v1 = tf.compat.v1
_SUFFIX = "ExponentialMovingAverage"  # As in `tf.train`, so that tools for those find them.


def with_averages(spec: Any, decay: float, config: Any) -> Any:
    """An `EstimatorSpec` or a `TPUEstimatorSpec`, for the graph's trainable variables."""
    if spec.mode != TRAIN:
        if hasattr(spec, "scaffold_fn"):
            return spec._replace(scaffold_fn=lambda: _v1.train.Scaffold(saver=_saver_of_averages()))
        scaffold = _v1.train.Scaffold(saver=_saver_of_averages(), copy_from_scaffold=spec.scaffold)
        return spec._replace(scaffold=scaffold)
    if _averaged():
        _require_saved_averages(getattr(config, "model_dir", None))
    pairs: list[tuple[tf.Variable, tf.Variable]] = []

    def move(average: tf.Variable, weight: tf.Variable) -> Any:
        return average.assign_sub((average - weight.read_value()) * (1 - decay), read_value=False)

    def update(strategy: Any, train_op: Any) -> tf.Operation:
        slots = _Slots()
        pairs.extend((slots.beside(x), x) for x in _averaged())
        with tf.control_dependencies(strategy.experimental_local_results(train_op)):
            moves = [strategy.extended.update(a, move, (x,), group=False) for a, x in pairs]
            return tf.group(tf.nest.flatten(moves))

    train_op = tf.distribute.get_replica_context().merge_call(update, (spec.train_op,))
    return spec._replace(train_op=train_op, training_hooks=(*spec.training_hooks, _Start(pairs)))


def _averaged() -> list[tf.Variable]:
    return [x for x in _v1.trainable_variables() if not own_optimizer_of(x)]


class _Slots(tf.compat.v1.train.Optimizer):
    """An optimizer's slot lies on its variable's devices, and is saved in the same slices."""

    def __init__(self) -> None:
        super().__init__(use_locking=False, name=_SUFFIX)

    def beside(self, weight: tf.Variable) -> tf.Variable:
        with tf.init_scope():
            return self._zeros_slot(weight, _SUFFIX, _SUFFIX)


class _Start(tf.compat.v1.train.SessionRunHook):
    """Starts the averages at the first weights, which may come from a warm start."""

    def __init__(self, pairs: list[tuple[tf.Variable, tf.Variable]]) -> None:
        self._pairs = pairs

    def begin(self) -> None:
        self._step = _v1.train.get_global_step()
        copies = (zip(copies_of(a), copies_of(x), strict=True) for a, x in self._pairs)
        self._start = tf.group([a.assign(x) for each in copies for a, x in each])

    def after_create_session(self, session: Any, coord: Any) -> None:
        if not session.run(self._step):
            session.run(self._start)


def _saver_of_averages() -> Any:
    """It restores each weight from its average."""
    averaged = {id(x) for x in _averaged()}
    saved: dict[str, Any] = {}
    for variable in _v1.global_variables():
        name, is_slice = saved_name(variable)
        if id(variable) in averaged:
            name += f"/{_SUFFIX}"
        saved[name] = [*saved.get(name, ()), variable] if is_slice else variable
    return _v1.train.Saver(saved)


def _require_saved_averages(model_dir: str | None) -> None:
    checkpoint = model_dir and tf.train.latest_checkpoint(model_dir)
    if checkpoint and not any(_SUFFIX in name for name, _ in tf.train.list_variables(checkpoint)):
        raise ValueError(
            f"{model_dir} was trained without ema_decay, so it has no averages to go on from. "
            "Train in a new folder, with warm_start_from set to this one."
        )
