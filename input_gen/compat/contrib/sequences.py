"""The parts of `tf.contrib.rnn` that run over whole sequences. A *fused* cell's are time-major."""

import abc
from typing import Any

import tensorflow.compat.v1 as tf

from .cells import add_lstm_weights


class FusedRNNCell(abc.ABC):
    @abc.abstractmethod
    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> tuple[Any, Any]:
        """The outputs and the last state. A list of steps gives a list."""


class FusedRNNCellAdaptor(FusedRNNCell):
    def __init__(self, cell: Any, use_dynamic_rnn: bool = False) -> None:
        self._cell = cell
        self._use_dynamic_rnn = use_dynamic_rnn

    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> tuple[Any, Any]:
        options = {"initial_state": initial_state, "dtype": dtype, "scope": scope}
        options["sequence_length"] = sequence_length
        steps = _stacked(inputs)
        if self._use_dynamic_rnn:
            outputs, state = tf.nn.dynamic_rnn(self._cell, steps, time_major=True, **options)
        else:
            outputs, state = tf.nn.static_rnn(self._cell, tf.unstack(steps), **options)
        return _like(inputs, _stacked(outputs)), state


class TimeReversedFusedRNN(FusedRNNCell):
    """Runs a fused cell from each sequence's end to its beginning."""

    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> tuple[Any, Any]:
        def reversed_in_time(steps: Any) -> Any:
            if sequence_length is None:
                return _like(steps, tf.reverse(_stacked(steps), [0]))
            return _like(steps, tf.reverse_sequence(_stacked(steps), sequence_length, 0, 1))

        outputs, state = self._cell(
            reversed_in_time(inputs),
            initial_state=initial_state,
            dtype=dtype,
            sequence_length=sequence_length,
            scope=scope,
        )
        return reversed_in_time(outputs), state


class LSTMBlockFusedCell(tf.layers.Layer):
    """An LSTM whose steps are all one op. Outputs past a sequence's end are zero."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Any = None,
        dtype: Any = None,
        name: str = "lstm_fused_cell",
    ) -> None:
        super().__init__(_reuse=reuse, name=name, dtype=dtype)
        self.num_units = num_units
        self._forget_bias = forget_bias
        self._cell_clip = cell_clip
        self._use_peephole = use_peephole

    def build(self, input_shape: Any) -> None:
        if isinstance(input_shape, list):
            input_shape = input_shape[0]
        add_lstm_weights(self, input_shape, self.num_units, self._use_peephole)

    def call(
        self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None
    ) -> tuple[Any, Any]:
        steps = _stacked(inputs)
        count = tf.shape(steps)[0]
        if initial_state is None:
            initial_state = [tf.zeros([tf.shape(steps)[1], self.num_units], steps.dtype)] * 2
        lengths = tf.fill(tf.shape(steps)[1:2], count)
        if sequence_length is not None:
            lengths = tf.cast(sequence_length, tf.int32)
        peepholes = self.peepholes or [tf.zeros([self.num_units], steps.dtype)] * 3
        found = tf.raw_ops.BlockLSTM(
            seq_len_max=tf.cast(tf.reduce_max(lengths), tf.int64),
            x=steps,
            cs_prev=initial_state[0],
            h_prev=initial_state[1],
            w=self.kernel,
            wci=peepholes[0],
            wcf=peepholes[1],
            wco=peepholes[2],
            b=self.bias,
            forget_bias=self._forget_bias,
            cell_clip=self._cell_clip or -1,
            use_peephole=self._use_peephole,
        )
        is_real = tf.transpose(tf.sequence_mask(lengths, count, steps.dtype))
        ends = tf.stack([lengths, tf.range(tf.size(lengths))], axis=1)
        memory, output = (
            tf.gather_nd(tf.concat([first[None], later], 0), ends)
            for first, later in zip(initial_state, (found.cs, found.h), strict=True)
        )
        outputs = found.h * is_real[:, :, None]
        return _like(inputs, outputs), tf.nn.rnn_cell.LSTMStateTuple(memory, output)


def stack_bidirectional_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    def layer(steps: Any, forward: Any, backward: Any, *states: Any) -> Any:
        own = tf.get_variable_scope()
        options = {"dtype": dtype, "sequence_length": sequence_length, "scope": own}
        return tf.nn.static_bidirectional_rnn(forward, backward, steps, *states, **options)

    return _stack(layer, inputs, scope, cells_fw, cells_bw, initial_states_fw, initial_states_bw)


def stack_bidirectional_dynamic_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> tuple[Any, Any, Any]:
    def layer(steps: Any, forward: Any, backward: Any, *states: Any) -> Any:
        options = dtype, parallel_iterations, swap_memory, time_major
        outputs, last = tf.nn.bidirectional_dynamic_rnn(
            forward, backward, steps, sequence_length, *states, *options
        )
        return tf.concat(outputs, 2), *last

    return _stack(layer, inputs, scope, cells_fw, cells_bw, initial_states_fw, initial_states_bw)


def _stack(layer: Any, steps: Any, scope: Any, *by_layer: Any) -> tuple[Any, Any, Any]:
    """Each layer reads both directions of the one below."""
    given = [each or [None] * len(by_layer[0]) for each in by_layer]
    states = []
    with tf.variable_scope(scope or "stack_bidirectional_rnn"):
        for number, own in enumerate(zip(*given, strict=True)):
            with tf.variable_scope(f"cell_{number}"):
                steps, *last = layer(steps, *own)
            states.append(last)
    forward, backward = zip(*states, strict=True)
    return steps, forward, backward


def _stacked(steps: Any) -> Any:
    if isinstance(steps, list):
        return tf.stack(steps)
    return steps


def _like(given: Any, steps: Any) -> Any:
    if isinstance(given, list):
        return tf.unstack(steps, len(given))
    return steps
