"""Helpers tell a decoder what it has predicted at each step, and what it reads at the next."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from ..masking import rows_where


def embedding_fn(embedding: Any) -> Callable[[Any], Any]:
    if callable(embedding):
        return embedding
    return functools.partial(tf.nn.embedding_lookup, embedding)


def swap_batch_and_time(tensor: Any) -> Any:
    rank = tensor.shape.ndims
    if rank is None:
        return tf.transpose(tensor, tf.concat([[1, 0], tf.range(2, tf.rank(tensor))], 0))
    if rank < 2:
        return tensor
    return tf.transpose(tensor, [1, 0, *range(2, rank)])


class Helper(abc.ABC):
    """A subclass also has `batch_size`, `sample_ids_shape` and `sample_ids_dtype`."""

    @abc.abstractmethod
    def initialize(self, name: Any = None) -> tuple[Any, Any]:
        """Which sequences are finished at once, and the first inputs."""

    @abc.abstractmethod
    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any: ...

    @abc.abstractmethod
    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: Any = None
    ) -> tuple[Any, Any, Any]:
        """Which sequences are finished, the next inputs, and the next state."""


class _Known(Helper):
    """By default it samples one id for each sequence."""

    _batch_size: Any = None
    _sample_shape: Any = ()
    _sample_dtype: Any = tf.int32

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def sample_ids_shape(self) -> Any:
        return tf.TensorShape(self._sample_shape)

    @property
    def sample_ids_dtype(self) -> Any:
        return self._sample_dtype

    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any:
        return tf.argmax(outputs, -1, output_type=tf.int32)


class CustomHelper(_Known):
    def __init__(
        self,
        initialize_fn: Any,
        sample_fn: Any,
        next_inputs_fn: Any,
        sample_ids_shape: Any = None,
        sample_ids_dtype: Any = None,
    ) -> None:
        self._initialize_fn = initialize_fn
        self._sample_fn = sample_fn
        self._next_inputs_fn = next_inputs_fn
        self._sample_shape = sample_ids_shape or ()
        self._sample_dtype = sample_ids_dtype or tf.int32

    def initialize(self, name: Any = None) -> tuple[Any, Any]:
        finished, inputs = self._initialize_fn()
        self._batch_size = tf.size(finished)
        return finished, inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any:
        return self._sample_fn(time=time, outputs=outputs, state=state)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: Any = None
    ) -> Any:
        return self._next_inputs_fn(time=time, outputs=outputs, state=state, sample_ids=sample_ids)


class TrainingHelper(_Known):
    """Reads the given inputs, whatever the decoder predicts."""

    def __init__(
        self, inputs: Any, sequence_length: Any, time_major: bool = False, name: Any = None
    ) -> None:
        self.inputs = self._inputs = tf.convert_to_tensor(inputs)
        self.sequence_length = self._sequence_length = tf.convert_to_tensor(sequence_length)
        self._batch_size = tf.size(self._sequence_length)
        self._input_tas, self._zero_inputs = _by_step(self._inputs, time_major)

    def initialize(self, name: Any = None) -> tuple[Any, Any]:
        return self._step_at(0)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: Any = None
    ) -> tuple[Any, Any, Any]:
        return *self._step_at(time + 1), state

    def _step_at(self, time: Any) -> tuple[Any, Any]:
        finished = time >= tf.cast(self._sequence_length, tf.int32)
        read = functools.partial(self._input_tas.read, time)
        return finished, tf.cond(tf.reduce_all(finished), lambda: self._zero_inputs, read)


class ScheduledEmbeddingTrainingHelper(TrainingHelper):
    """Scheduled sampling (Bengio et al., 2015). Where it reads the given input, the id is -1."""

    def __init__(
        self,
        inputs: Any,
        sequence_length: Any,
        embedding: Any,
        sampling_probability: Any,
        time_major: bool = False,
        seed: int | None = None,
        scheduling_seed: int | None = None,
        name: Any = None,
    ) -> None:
        super().__init__(inputs, sequence_length, time_major)
        self._embedding_fn = embedding_fn(embedding)
        self._sampling_probability = sampling_probability
        self._seed = seed
        self._scheduling_seed = scheduling_seed

    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any:
        are_drawn = _coins(self.batch_size, self._sampling_probability, self._scheduling_seed)
        return tf.where_v2(are_drawn, _drawn_from(outputs, self._seed), -1)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: Any = None
    ) -> tuple[Any, Any, Any]:
        finished, given = self._step_at(time + 1)
        drawn = self._embedding_fn(tf.maximum(sample_ids, 0))
        return finished, rows_where(sample_ids >= 0, drawn, given), state


class ScheduledOutputTrainingHelper(TrainingHelper):
    """The same with the outputs themselves. Its samples say where it reads those."""

    def __init__(
        self,
        inputs: Any,
        sequence_length: Any,
        sampling_probability: Any,
        time_major: bool = False,
        seed: int | None = None,
        next_inputs_fn: Any = None,
        auxiliary_inputs: Any = None,
        name: Any = None,
    ) -> None:
        inputs = tf.convert_to_tensor(inputs)
        self._width = tf.shape(inputs)[-1]
        if auxiliary_inputs is not None:
            inputs = tf.concat([inputs, auxiliary_inputs], -1)
        super().__init__(inputs, sequence_length, time_major)
        self._sampling_probability = sampling_probability
        self._seed = seed
        self._next_inputs_fn = next_inputs_fn or tf.identity

    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any:
        return tf.cast(_coins(self.batch_size, self._sampling_probability, self._seed), tf.int32)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: Any = None
    ) -> tuple[Any, Any, Any]:
        finished, given = self._step_at(time + 1)
        own = tf.concat([self._next_inputs_fn(outputs), given[..., self._width :]], -1)
        return finished, rows_where(sample_ids > 0, own, given), state


class GreedyEmbeddingHelper(_Known):
    """Reads the embedding of the likeliest id."""

    def __init__(self, embedding: Any, start_tokens: Any, end_token: Any) -> None:
        self._embedding_fn = embedding_fn(embedding)
        self._start_tokens = tf.convert_to_tensor(start_tokens, tf.int32)
        self._end_token = tf.convert_to_tensor(end_token, tf.int32)
        self._batch_size = tf.size(self._start_tokens)
        self._start_inputs = self._embedding_fn(self._start_tokens)

    def initialize(self, name: Any = None) -> tuple[Any, Any]:
        return tf.zeros_like(self._start_tokens, tf.bool), self._start_inputs

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: Any = None
    ) -> tuple[Any, Any, Any]:
        finished = tf.equal(sample_ids, self._end_token)
        embed = functools.partial(self._embedding_fn, sample_ids)
        # The last id need not have an embedding.
        return finished, tf.cond(tf.reduce_all(finished), lambda: self._start_inputs, embed), state


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Draws the id."""

    def __init__(
        self,
        embedding: Any,
        start_tokens: Any,
        end_token: Any,
        softmax_temperature: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding, start_tokens, end_token)
        self._softmax_temperature = softmax_temperature
        self._seed = seed

    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any:
        if self._softmax_temperature is not None:
            outputs /= self._softmax_temperature
        return _drawn_from(outputs, self._seed)


class InferenceHelper(_Known):
    def __init__(
        self,
        sample_fn: Any,
        sample_shape: Any,
        sample_dtype: Any,
        start_inputs: Any,
        end_fn: Any,
        next_inputs_fn: Any = None,
    ) -> None:
        self._sample_fn = sample_fn
        self._sample_shape = sample_shape
        self._sample_dtype = sample_dtype
        self._start_inputs = tf.convert_to_tensor(start_inputs)
        self._batch_size = tf.shape(self._start_inputs)[0]
        self._end_fn = end_fn
        self._next_inputs_fn = next_inputs_fn or tf.identity

    def initialize(self, name: Any = None) -> tuple[Any, Any]:
        return tf.fill([self._batch_size], False), self._start_inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: Any = None) -> Any:
        return self._sample_fn(outputs)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: Any = None
    ) -> tuple[Any, Any, Any]:
        return self._end_fn(sample_ids), self._next_inputs_fn(sample_ids), state


def _by_step(inputs: Any, time_major: bool) -> tuple[Any, Any]:
    """The steps, and one of zeros."""
    if not time_major:
        inputs = swap_batch_and_time(inputs)
    steps = tf.TensorArray(inputs.dtype, tf.shape(inputs)[0], element_shape=inputs.shape[1:])
    zeros = tf.zeros(tf.shape(inputs)[1:], inputs.dtype)
    zeros.set_shape(inputs.shape[1:])
    return steps.unstack(inputs), zeros


def _coins(count: Any, probability: Any, seed: int | None) -> Any:
    return tf.random.uniform([count], seed=seed) < tf.cast(probability, tf.float32)


def _drawn_from(logits: Any, seed: int | None) -> Any:
    return tf.random.categorical(logits, 1, tf.int32, seed)[:, 0]
