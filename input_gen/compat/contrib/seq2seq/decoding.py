"""Runs a decoder step by step, until all its sequences are finished."""

import abc
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf

from ..masking import rows_where
from .helpers import swap_batch_and_time

_map = tf.nest.map_structure


class Decoder(abc.ABC):
    """A subclass also has `batch_size`, `output_size` and `output_dtype`."""

    @property
    def tracks_own_finished(self) -> bool:
        """Whether a sequence that was finished may go on, as beams change their places."""
        return False

    @abc.abstractmethod
    def initialize(self, name: Any = None) -> tuple[Any, Any, Any]:
        """Which sequences are finished at once, the first inputs, and the first state."""

    @abc.abstractmethod
    def step(self, time: Any, inputs: Any, state: Any, name: Any = None) -> tuple[Any, ...]:
        """The outputs, the next state, the next inputs, and which sequences are finished."""

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        raise NotImplementedError


class BasicDecoderOutput(NamedTuple):
    rnn_output: Any
    sample_id: Any


class BasicDecoder(Decoder):
    def __init__(
        self, cell: Any, helper: Any, initial_state: Any, output_layer: Any = None
    ) -> None:
        self._cell = cell
        self._helper = helper
        self._initial_state = initial_state
        self._output_layer = output_layer

    @property
    def batch_size(self) -> Any:
        return self._helper.batch_size

    @property
    def output_size(self) -> Any:
        return BasicDecoderOutput(self._rnn_output_size(), self._helper.sample_ids_shape)

    @property
    def output_dtype(self) -> Any:
        dtype = tf.nest.flatten(self._initial_state)[0].dtype
        dtypes = _map(lambda _: dtype, self._rnn_output_size())
        return BasicDecoderOutput(dtypes, self._helper.sample_ids_dtype)

    def initialize(self, name: Any = None) -> tuple[Any, Any, Any]:
        return *self._helper.initialize(), self._initial_state

    def step(self, time: Any, inputs: Any, state: Any, name: Any = None) -> tuple[Any, ...]:
        outputs, state = self._cell(inputs, state)
        if self._output_layer is not None:
            outputs = self._output_layer(outputs)
        given = {"time": time, "outputs": outputs, "state": state}
        ids = self._helper.sample(**given)
        finished, inputs, state = self._helper.next_inputs(**given, sample_ids=ids)
        return BasicDecoderOutput(outputs, ids), state, inputs, finished

    def _rnn_output_size(self) -> Any:
        size = self._cell.output_size
        if self._output_layer is None:
            return size
        shapes = _map(lambda own: tf.TensorShape([None]).concatenate(own), size)
        return _map(lambda shape: shape[1:], self._output_layer.compute_output_shape(shapes))


def dynamic_decode(
    decoder: Any,
    output_time_major: bool = False,
    impute_finished: bool = False,
    maximum_iterations: Any = None,
    parallel_iterations: int = 32,
    swap_memory: bool = False,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """The outputs, the last state, and each sequence's length.

    With `impute_finished`, a finished sequence gives zeros and keeps its state.
    """

    def advance(
        time: Any, arrays: Any, state: Any, inputs: Any, finished: Any, lengths: Any
    ) -> Any:
        outputs, next_state, inputs, ends = decoder.step(time, inputs, state)
        if not decoder.tracks_own_finished:
            ends |= finished
        lengths = tf.where_v2(finished, lengths, time + 1)
        if impute_finished:
            outputs = _map(lambda own: tf.where(finished, tf.zeros_like(own), own), outputs)
            next_state = _map(lambda *both: _unless_finished(finished, *both), next_state, state)
        arrays = _map(lambda array, own: array.write(time, own), arrays, outputs)
        return time + 1, arrays, next_state, inputs, ends, lengths

    def collector(size: Any, dtype: Any) -> Any:
        shape = None
        if isinstance(size, tf.TensorShape | int) and tf.TensorShape(size).ndims:
            rows = tf.get_static_value(tf.convert_to_tensor(decoder.batch_size))
            shape = tf.TensorShape([rows]).concatenate(size)
        return tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=shape)

    with tf.variable_scope(scope, "decoder") as own_scope:
        if own_scope.caching_device is None and not tf.executing_eagerly():
            own_scope.set_caching_device(lambda op: op.device)
        finished, inputs, state = decoder.initialize()
        if maximum_iterations is not None:
            maximum_iterations = tf.cast(maximum_iterations, tf.int32)
        arrays = _map(collector, decoder.output_size, decoder.output_dtype)
        _, arrays, state, _, _, lengths = tf.while_loop(
            lambda *own: ~tf.reduce_all(own[4]),
            advance,
            (tf.constant(0), arrays, state, inputs, finished, tf.zeros_like(finished, tf.int32)),
            parallel_iterations=parallel_iterations,
            maximum_iterations=maximum_iterations,
            swap_memory=swap_memory,
        )
        outputs = _map(lambda array: array.stack(), arrays)
        if type(decoder).finalize is not Decoder.finalize:
            outputs, state = decoder.finalize(outputs, state, lengths)
        if not output_time_major:
            outputs = _map(swap_batch_and_time, outputs)
    return outputs, state, lengths


def _unless_finished(finished: Any, new: Any, old: Any) -> Any:
    if isinstance(old, tf.TensorArray) or old.shape.ndims == 0:
        return new
    return rows_where(tf.logical_not(finished), new, old)


def sequence_loss(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: Any = None,
    name: Any = None,
) -> Any:
    """The weighted cross-entropy of `[batch, time, ids]`.

    An average is over the sum of the weights, and a "sum" over the number that are not zero.
    """
    averaged = [x for x, own in enumerate((average_across_batch, average_across_timesteps)) if own]
    summed = [axis for axis, own in enumerate((sum_over_batch, sum_over_timesteps)) if own]
    if averaged and summed:
        raise ValueError("sequence_loss cannot both average and sum. Turn the averages off.")
    loss = softmax_loss_function or tf.nn.sparse_softmax_cross_entropy_with_logits
    flat = tf.reshape(logits, [-1, tf.shape(logits)[2]])
    losses = loss(labels=tf.reshape(targets, [-1]), logits=flat)
    losses = tf.reshape(losses, tf.shape(targets)) * weights
    if averaged:
        return tf.div_no_nan(tf.reduce_sum(losses, averaged), tf.reduce_sum(weights, averaged))
    if summed:
        counts = tf.count_nonzero(weights, summed, dtype=losses.dtype)
        return tf.div_no_nan(tf.reduce_sum(losses, summed), counts)
    return losses
