"""Attention mechanisms: each tells how much a query attends to each step of a memory.

They are those of Bahdanau et al. (2015), of Luong et al. (2015), and the monotonic forms of
Raffel et al. (2017).
"""

import math
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf


class AttentionMechanism:
    """A subclass has `values`, `batch_size`, `alignments_size` and `state_size`."""


class _BaseAttentionMechanism(AttentionMechanism):
    """Steps past the memory's length get `score_mask_value`, by default minus infinity."""

    def __init__(
        self,
        query_layer: Any,
        memory: Any,
        probability_fn: Any,
        memory_sequence_length: Any = None,
        memory_layer: Any = None,
        check_inner_dims_defined: bool = True,
        score_mask_value: Any = None,
        custom_key_value_fn: Any = None,
        name: Any = None,
    ) -> None:
        self.query_layer = self._query_layer = query_layer
        self.memory_layer = self._memory_layer = memory_layer
        values = tf.convert_to_tensor(memory)
        self.dtype = values.dtype
        self._is_real = None
        if memory_sequence_length is not None:
            has_steps = tf.assert_positive(memory_sequence_length, message="A memory is empty.")
            with tf.control_dependencies([has_steps]):
                self._is_real = tf.sequence_mask(memory_sequence_length, tf.shape(values)[1])
            values *= tf.cast(self._is_real, values.dtype)[:, :, None]
        keys = values
        if memory_layer is not None:
            keys = memory_layer(values)
        if custom_key_value_fn is not None:
            keys, values = custom_key_value_fn(keys, values)
        self.keys = self._keys = keys
        self.values = self._values = values
        self._batch_size, self._alignments_size = (
            tf.dimension_value(keys.shape[axis]) or tf.shape(keys)[axis] for axis in range(2)
        )
        self._of_scores = probability_fn
        self._score_mask_value = -np.inf if score_mask_value is None else score_mask_value

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def alignments_size(self) -> Any:
        return self._alignments_size

    @property
    def state_size(self) -> Any:
        return self._alignments_size

    def initial_alignments(self, batch_size: Any, dtype: Any) -> Any:
        return tf.zeros([batch_size, self._alignments_size], dtype)

    def initial_state(self, batch_size: Any, dtype: Any) -> Any:
        return self.initial_alignments(batch_size, dtype)

    def _probability_fn(self, score: Any, previous: Any) -> Any:
        if self._is_real is not None:
            score = tf.where_v2(self._is_real, score, tf.cast(self._score_mask_value, score.dtype))
        return self._of_scores(score, previous)


def _dense(units: int, name: str, dtype: Any) -> Any:
    return tf.layers.Dense(units, use_bias=False, name=name, dtype=dtype or tf.float32)


def _of_scores_alone(function: Any) -> Any:
    return lambda score, _: (function or tf.nn.softmax)(score)


def _luong_score(query: Any, keys: Any, scale: bool) -> Any:
    score = tf.matmul(query[:, None], keys, transpose_b=True)[:, 0]
    if scale:
        score *= tf.get_variable("attention_g", (), query.dtype, tf.ones_initializer())
    return score


def _bahdanau_score(query: Any, keys: Any, normalize: bool) -> Any:
    """With `normalize`, the vector has a length of its own (Salimans and Kingma, 2016)."""
    units = tf.dimension_value(keys.shape[2])
    vector = tf.get_variable("attention_v", [units], query.dtype)
    sums = keys + query[:, None]
    if normalize:
        first = tf.constant_initializer(math.sqrt(1 / units))
        length = tf.get_variable("attention_g", (), query.dtype, first)
        sums += tf.get_variable("attention_b", [units], query.dtype, tf.zeros_initializer())
        vector = length * vector * tf.rsqrt(tf.reduce_sum(tf.square(vector)))
    return tf.reduce_sum(vector * tf.tanh(sums), 2)


class LuongAttention(_BaseAttentionMechanism):
    """The score is the product of the query and the key."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        scale: bool = False,
        probability_fn: Any = None,
        score_mask_value: Any = None,
        dtype: Any = None,
        custom_key_value_fn: Any = None,
        name: str = "LuongAttention",
    ) -> None:
        super().__init__(
            None,
            memory,
            _of_scores_alone(probability_fn),
            memory_sequence_length,
            _dense(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
            custom_key_value_fn=custom_key_value_fn,
        )
        self._num_units = num_units
        self._scale = scale

    def __call__(self, query: Any, state: Any) -> tuple[Any, Any]:
        with tf.variable_scope(None, "luong_attention"):
            score = _luong_score(query, self._keys, self._scale)
        alignments = self._probability_fn(score, state)
        return alignments, alignments


class BahdanauAttention(_BaseAttentionMechanism):
    """The score is a layer's, on the sum of the query and the key."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        normalize: bool = False,
        probability_fn: Any = None,
        score_mask_value: Any = None,
        dtype: Any = None,
        custom_key_value_fn: Any = None,
        name: str = "BahdanauAttention",
    ) -> None:
        super().__init__(
            _dense(num_units, "query_layer", dtype),
            memory,
            _of_scores_alone(probability_fn),
            memory_sequence_length,
            _dense(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
            custom_key_value_fn=custom_key_value_fn,
        )
        self._num_units = num_units
        self._normalize = normalize

    def __call__(self, query: Any, state: Any) -> tuple[Any, Any]:
        with tf.variable_scope(None, "bahdanau_attention"):
            score = _bahdanau_score(self.query_layer(query), self._keys, self._normalize)
        alignments = self._probability_fn(score, state)
        return alignments, alignments


def hardmax(logits: Any, name: Any = None) -> Any:
    logits = tf.convert_to_tensor(logits)
    return tf.one_hot(tf.argmax(logits, -1), tf.shape(logits)[-1], dtype=logits.dtype)


def safe_cumprod(x: Any, *args: Any, **options: Any) -> Any:
    """Of probabilities, by their logarithms, so that the gradient does not underflow."""
    x = tf.convert_to_tensor(x)
    least = np.finfo(x.dtype.as_numpy_dtype).tiny
    return tf.exp(tf.cumsum(tf.log(tf.clip_by_value(x, least, 1)), *args, **options))


def monotonic_attention(p_choose_i: Any, previous_attention: Any, mode: str) -> Any:
    """Where attention stops, if it goes on from its last place and stops by these probabilities."""
    stops = tf.convert_to_tensor(p_choose_i)
    previous = tf.convert_to_tensor(previous_attention)
    if mode == "hard":
        stops *= tf.cumsum(previous, 1)
        return stops * tf.cumprod(1 - stops, 1, exclusive=True)
    if mode == "parallel":
        passes = safe_cumprod(1 - stops, 1, exclusive=True)
        return stops * passes * tf.cumsum(previous / tf.clip_by_value(passes, 1e-10, 1), 1)
    if mode != "recursive":
        raise ValueError(f"mode must be 'recursive', 'parallel' or 'hard', not {mode!r}.")
    goes_on = tf.pad(1 - stops[:, :-1], [[0, 0], [1, 0]])
    steps = tf.transpose(goes_on), tf.transpose(previous)
    reached = tf.scan(
        lambda before, own: before * own[0] + own[1], steps, tf.zeros_like(stops[:, 0])
    )
    return stops * tf.transpose(reached)


class _Monotonic(_BaseAttentionMechanism):
    """It begins at the memory's first step."""

    def __init__(self, noise: float, seed: Any, bias: float, mode: str, **options: Any) -> None:
        def of_scores(score: Any, previous: Any) -> Any:
            if noise > 0:
                score += noise * tf.random.normal(tf.shape(score), dtype=score.dtype, seed=seed)
            stops = tf.sigmoid(score)
            if mode == "hard":
                stops = tf.cast(score > 0, score.dtype)
            return monotonic_attention(stops, previous, mode)

        super().__init__(probability_fn=of_scores, **options)
        self._score_bias_init = bias

    def initial_alignments(self, batch_size: Any, dtype: Any) -> Any:
        return tf.one_hot(tf.zeros([batch_size], tf.int32), self._alignments_size, dtype=dtype)

    def _aligned(self, score: Any, state: Any) -> tuple[Any, Any]:
        first = tf.constant_initializer(self._score_bias_init)
        score += tf.get_variable("attention_score_bias", (), score.dtype, first)
        alignments = self._probability_fn(score, state)
        return alignments, alignments


class BahdanauMonotonicAttention(_Monotonic):
    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        normalize: bool = False,
        score_mask_value: Any = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: float = 0.0,
        mode: str = "parallel",
        dtype: Any = None,
        name: str = "BahdanauMonotonicAttention",
    ) -> None:
        super().__init__(
            *(sigmoid_noise, sigmoid_noise_seed, score_bias_init, mode),
            query_layer=_dense(num_units, "query_layer", dtype),
            memory=memory,
            memory_sequence_length=memory_sequence_length,
            memory_layer=_dense(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
        )
        self._normalize = normalize

    def __call__(self, query: Any, state: Any) -> tuple[Any, Any]:
        with tf.variable_scope(None, "bahdanau_monotonic_attention"):
            score = _bahdanau_score(self.query_layer(query), self._keys, self._normalize)
            return self._aligned(score, state)


class LuongMonotonicAttention(_Monotonic):
    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        scale: bool = False,
        score_mask_value: Any = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: float = 0.0,
        mode: str = "parallel",
        dtype: Any = None,
        name: str = "LuongMonotonicAttention",
    ) -> None:
        super().__init__(
            *(sigmoid_noise, sigmoid_noise_seed, score_bias_init, mode),
            query_layer=None,
            memory=memory,
            memory_sequence_length=memory_sequence_length,
            memory_layer=_dense(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
        )
        self._scale = scale

    def __call__(self, query: Any, state: Any) -> tuple[Any, Any]:
        with tf.variable_scope(None, "luong_monotonic_attention"):
            return self._aligned(_luong_score(query, self._keys, self._scale), state)
