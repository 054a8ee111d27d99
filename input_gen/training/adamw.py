"""Adam with decoupled weight decay."""

from typing import Any

import tensorflow as tf


class AdamW(tf.compat.v1.train.AdamOptimizer):
    def __init__(self, learning_rate: tf.Tensor, weight_decay: float, **options: float) -> None:
        super().__init__(learning_rate, **options)
        self._decay = learning_rate * weight_decay

    def _apply_dense(self, gradient: tf.Tensor, weight: tf.Variable) -> Any:
        with self._after_decay(weight, gradient):
            return super()._apply_dense(gradient, weight)

    def _resource_apply_dense(self, gradient: tf.Tensor, weight: tf.Variable) -> Any:
        with self._after_decay(weight, gradient):
            return super()._resource_apply_dense(gradient, weight)

    def _apply_sparse_shared(self, gradient: tf.Tensor, weight: tf.Variable, *args: Any) -> Any:
        with self._after_decay(weight, gradient):
            return super()._apply_sparse_shared(gradient, weight, *args)

    def _after_decay(self, weight: tf.Variable, gradient: tf.Tensor) -> Any:
        with tf.control_dependencies([gradient]):
            lost = weight.read_value() * tf.cast(self._decay, weight.dtype.base_dtype)
        return tf.control_dependencies([weight.assign_sub(lost, read_value=False)])
