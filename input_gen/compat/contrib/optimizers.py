"""The small optimizers of `tf.contrib`. Their slots have the names that old checkpoints hold."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.training.saving import saveable_object_util


class LazyAdamOptimizer(tf.train.AdamOptimizer):
    """Adam whose moments decay only in the rows that a sparse gradient has."""

    def _apply_sparse(self, grad: Any, var: Any) -> Any:
        return self._resource_apply_sparse(grad.values, var, grad.indices)

    def _resource_apply_sparse(self, grad: Any, var: Any, indices: Any) -> Any:
        constants = self._lr_t, self._beta1_t, self._beta2_t, self._epsilon_t
        rate, beta1, beta2, epsilon, power1, power2 = (
            tf.cast(each, var.dtype.base_dtype)
            for each in (*constants, *self._get_beta_accumulators())
        )
        slots = self.get_slot(var, "m"), self.get_slot(var, "v")
        mean = beta1 * tf.gather(slots[0], indices) + (1 - beta1) * grad
        square = beta2 * tf.gather(slots[1], indices) + (1 - beta2) * tf.square(grad)
        step = rate * tf.sqrt(1 - power2) / (1 - power1) * mean / (tf.sqrt(square) + epsilon)
        return tf.group(
            tf.scatter_update(slots[0], indices, mean, self._use_locking),
            tf.scatter_update(slots[1], indices, square, self._use_locking),
            tf.scatter_sub(var, indices, step, self._use_locking),
        )


class DecoupledWeightDecayExtension:
    """Comes first among an optimizer's bases. Each step first takes `weight_decay` of each weight.

    As in TensorFlow 1.15, only `apply_gradients` heeds a `decay_var_list`, and `minimize` does not.
    """

    def __init__(self, weight_decay: Any, **kwargs: Any) -> None:
        self._weight_decay = weight_decay
        self._decayed = set[Any]()
        super().__init__(**kwargs)

    def minimize(self, *args: Any, decay_var_list: Any = None, **kwargs: Any) -> Any:
        return self._base.minimize(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: Any,
        global_step: Any = None,
        name: Any = None,
        decay_var_list: Any = None,
    ) -> Any:
        self._decayed = {each.ref() for each in decay_var_list or ()}
        return self._base.apply_gradients(grads_and_vars, global_step, name)

    @property
    def _base(self) -> Any:
        return super()

    def _after_decay(self, var: Any, grad: Any, rows: Any = None) -> Any:
        if self._decayed and var.ref() not in self._decayed:
            return tf.control_dependencies([])
        with tf.control_dependencies([grad]):  # That must be taken at the weights before the decay.
            if rows is None:
                decayed = var.assign_sub(self._weight_decay * var)
            else:
                decayed = tf.scatter_sub(var, rows, self._weight_decay * tf.gather(var, rows))
        return tf.control_dependencies([decayed])

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        with self._after_decay(var, grad):
            return self._base._apply_dense(grad, var)

    def _resource_apply_dense(self, grad: Any, var: Any) -> Any:
        with self._after_decay(var, grad):
            return self._base._resource_apply_dense(grad, var)

    def _apply_sparse(self, grad: Any, var: Any) -> Any:
        with self._after_decay(var, grad.values, grad.indices):
            return self._base._apply_sparse(grad, var)

    def _resource_apply_sparse(self, grad: Any, var: Any, indices: Any) -> Any:
        with self._after_decay(var, grad, indices):
            return self._base._resource_apply_sparse(grad, var, indices)


def extend_with_decoupled_weight_decay(base_optimizer: type) -> type:
    bases = DecoupledWeightDecayExtension, base_optimizer
    return type("OptimizerWithDecoupledWeightDecay", bases, {})


class AdamWOptimizer(DecoupledWeightDecayExtension, tf.train.AdamOptimizer):
    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        rates = {"learning_rate": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(weight_decay, **rates, use_locking=use_locking, name=name)


class MomentumWOptimizer(DecoupledWeightDecayExtension, tf.train.MomentumOptimizer):
    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "MomentumW",
        use_nesterov: bool = False,
    ) -> None:
        rates = {"learning_rate": learning_rate, "momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(weight_decay, **rates, use_locking=use_locking, name=name)


class _Wrapper(tf.train.Optimizer):
    def __init__(self, optimizer: Any, name: str) -> None:
        super().__init__(False, name)
        self._optimizer = optimizer

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.compute_gradients(*args, **kwargs)

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()


class MovingAverageOptimizer(_Wrapper):
    """Keeps a moving average of each weight, which `swapping_saver` saves in the weight's place."""

    def __init__(
        self,
        opt: Any,
        average_decay: Any = 0.9999,
        num_updates: Any = None,
        sequential_update: bool = True,
    ) -> None:
        super().__init__(opt, "MovingAverage")
        self._ema = tf.train.ExponentialMovingAverage(average_decay, num_updates)
        self._is_sequential = sequential_update
        self._partners = dict[str, str]()

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: Any = None
    ) -> Any:
        pairs = list(grads_and_vars)
        step = self._optimizer.apply_gradients(pairs, global_step=global_step, name=name)
        trained = [var for grad, var in pairs if grad is not None]
        with tf.control_dependencies([step] if self._is_sequential else []):
            averaging = self._ema.apply(trained)
        names = {var.op.name: self._ema.average(var).op.name for var in trained}
        self._partners = names | {average: own for own, average in names.items()}
        return tf.group(step, averaging, name="train_with_avg")

    def swapping_saver(
        self, var_list: Any = None, name: str = "swapping_saver", **kwargs: Any
    ) -> Any:
        if not self._partners:
            raise RuntimeError("Call apply_gradients or minimize before swapping_saver.")
        saved = tf.global_variables() if var_list is None else var_list
        if not isinstance(saved, dict):
            saved = saveable_object_util.op_list_to_dict(saved)
        # A partitioned variable is saved as a list of its slices, each with a name of its own.
        slices = {
            k: list(x) for k, x in saved.items() if hasattr(x, "_variable_list") or type(x) is list
        }
        by_name = saved | {each.op.name: each for own in slices.values() for each in own}

        def swapped(key: str) -> Any:
            partner = self._partners.get(key, key)
            if partner not in by_name:
                raise ValueError(f"var_list has {key}, so it needs {partner} too.")
            return by_name[partner]

        found = {
            key: [swapped(x.op.name) for x in slices[key]] if key in slices else swapped(key)
            for key in saved
        }
        return tf.train.Saver(found, name=name, **kwargs)


class _Clipping(_Wrapper):
    def __init__(self, optimizer: Any, clip_norm: Any) -> None:
        super().__init__(optimizer, "ClipByNorm" + optimizer.get_name())
        self._clip_norm = clip_norm

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: Any = None
    ) -> Any:
        grads, variables = zip(*grads_and_vars, strict=True)
        pairs = zip(tf.clip_by_global_norm(grads, self._clip_norm)[0], variables, strict=True)
        return self._optimizer.apply_gradients(list(pairs), global_step, name)


def clip_gradients_by_norm(optimizer: Any, clip_norm: Any) -> Any:
    return _Clipping(optimizer, clip_norm)
