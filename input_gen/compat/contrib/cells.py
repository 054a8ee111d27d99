"""The cells of `tf.contrib.rnn` that have no successor, with their variables' old names.

An LSTM's kernel holds the input gate, the candidate, the forget gate and the output gate, in turn.
"""

from typing import Any

import tensorflow.compat.v1 as tf

_cells = tf.nn.rnn_cell
_PEEPHOLES = ("w_i_diag", "w_f_diag", "w_o_diag")

Cell: Any = _cells.RNNCell
LayerCell: Any = _cells.BasicLSTMCell.__base__
"""The base of the cells that make their variables in `build`."""


def add_lstm_weights(layer: Any, input_shape: Any, units: int, has_peepholes: bool) -> None:
    inputs = tf.dimension_value(input_shape[-1])
    layer.kernel = layer.add_weight("kernel", [inputs + units, 4 * units])
    layer.bias = layer.add_weight("bias", [4 * units], initializer=tf.zeros_initializer())
    layer.peepholes = []
    if has_peepholes:
        layer.peepholes = [layer.add_weight(name, [units]) for name in _PEEPHOLES]
    layer.built = True


class LSTMBlockCell(LayerCell):
    """An LSTM, with the peepholes of Gers and Schmidhuber (2000) if they are asked for."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: Any = None,
        reuse: Any = None,
        name: str = "lstm_cell",
    ) -> None:
        super().__init__(_reuse=reuse, dtype=dtype, name=name)
        self._num_units = num_units
        self._forget_bias = forget_bias
        self._cell_clip = cell_clip
        self._use_peephole = use_peephole

    @property
    def state_size(self) -> Any:
        return _cells.LSTMStateTuple(self._num_units, self._num_units)

    @property
    def output_size(self) -> int:
        return self._num_units

    def build(self, inputs_shape: Any) -> None:
        add_lstm_weights(self, inputs_shape, self._num_units, self._use_peephole)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        memory, output = state
        sums = tf.nn.bias_add(tf.matmul(tf.concat([inputs, output], 1), self.kernel), self.bias)
        admit, candidate, keep, show = tf.split(sums, 4, axis=1)
        if self.peepholes:
            admit += memory * self.peepholes[0]
            keep += memory * self.peepholes[1]
        kept = memory * tf.sigmoid(keep + self._forget_bias)
        memory = kept + tf.sigmoid(admit) * tf.tanh(candidate)
        if self._cell_clip is not None and self._cell_clip > 0:
            memory = _clipped_forward(memory, self._cell_clip)
        if self.peepholes:
            show += memory * self.peepholes[2]
        output = tf.tanh(memory) * tf.sigmoid(show)
        return output, _cells.LSTMStateTuple(memory, output)


def _clipped_forward(values: Any, limit: float) -> Any:
    """The gradient of the old op passed through its clipping."""
    return values + tf.stop_gradient(tf.clip_by_value(values, -limit, limit) - values)


class LayerNormBasicLSTMCell(Cell):
    """An LSTM with layer normalization (Ba et al., 2016), and dropout on its candidate."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        input_size: Any = None,
        activation: Any = tf.tanh,
        layer_norm: bool = True,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        dropout_keep_prob: Any = 1.0,
        dropout_prob_seed: int | None = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(_reuse=reuse)
        self._num_units = num_units
        self._forget_bias = forget_bias
        self._activation = activation
        self._layer_norm = layer_norm
        self._norm_gain = norm_gain
        self._norm_shift = norm_shift
        self._keep_prob = dropout_keep_prob
        self._seed = dropout_prob_seed

    @property
    def state_size(self) -> Any:
        return _cells.LSTMStateTuple(self._num_units, self._num_units)

    @property
    def output_size(self) -> int:
        return self._num_units

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        memory, output = state
        joined = tf.concat([inputs, output], 1)
        shape = [tf.dimension_value(joined.shape[1]), 4 * self._num_units]
        sums = tf.matmul(joined, tf.get_variable("kernel", shape, joined.dtype))
        if not self._layer_norm:
            sums = tf.nn.bias_add(sums, tf.get_variable("bias", shape[1:], joined.dtype))
        names = ("input", "transform", "forget", "output")
        admit, candidate, keep, show = map(self._normalized, tf.split(sums, 4, axis=1), names)
        candidate = self._activation(candidate)
        if not isinstance(self._keep_prob, float) or self._keep_prob < 1:
            candidate = tf.nn.dropout(candidate, rate=1 - self._keep_prob, seed=self._seed)
        memory = memory * tf.sigmoid(keep + self._forget_bias) + tf.sigmoid(admit) * candidate
        memory = self._normalized(memory, "state")
        output = self._activation(memory) * tf.sigmoid(show)
        return output, _cells.LSTMStateTuple(memory, output)

    def _normalized(self, values: Any, name: str) -> Any:
        if not self._layer_norm:
            return values
        with tf.variable_scope(name):
            shape = [self._num_units]
            gain = tf.get_variable(
                "gamma", shape, values.dtype, tf.constant_initializer(self._norm_gain)
            )
            shift = tf.get_variable(
                "beta", shape, values.dtype, tf.constant_initializer(self._norm_shift)
            )
        mean, variance = tf.nn.moments(values, [1], keepdims=True)
        return tf.nn.batch_normalization(values, mean, variance, shift, gain, 1e-12)


class GRUBlockCell(LayerCell):
    """A GRU (Cho et al., 2014). The reset gate comes before the update gate."""

    _NAMES = ("w_ru", "b_ru", "w_c", "b_c")

    def __init__(
        self,
        num_units: int | None = None,
        cell_size: int | None = None,
        reuse: Any = None,
        name: str = "gru_cell",
    ) -> None:
        super().__init__(_reuse=reuse, name=name)
        if (num_units is None) == (cell_size is None):
            raise ValueError("Give one of num_units and cell_size.")
        self._num_units: Any = num_units or cell_size

    @property
    def state_size(self) -> Any:
        return self._num_units

    @property
    def output_size(self) -> Any:
        return self._num_units

    def build(self, inputs_shape: Any) -> None:
        units = self._num_units
        rows = tf.dimension_value(inputs_shape[-1]) + units
        names = iter(self._NAMES)
        self._gates = self.add_weight(next(names), [rows, 2 * units])
        self._gate_bias = self.add_weight(
            next(names), [2 * units], initializer=tf.ones_initializer()
        )
        self._candidate = self.add_weight(next(names), [rows, units])
        self._candidate_bias = self.add_weight(
            next(names), [units], initializer=tf.zeros_initializer()
        )
        self.built = True

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        gates = tf.sigmoid(tf.matmul(tf.concat([inputs, state], 1), self._gates) + self._gate_bias)
        reset, update = tf.split(gates, 2, axis=1)
        sums = tf.matmul(tf.concat([inputs, reset * state], 1), self._candidate)
        state = update * state + (1 - update) * tf.tanh(sums + self._candidate_bias)
        return state, state


class GRUBlockCellV2(GRUBlockCell):
    """The same, with the variables of `GRUCell`."""

    _NAMES = ("gates/kernel", "gates/bias", "candidate/kernel", "candidate/bias")


class OutputProjectionWrapper(Cell):
    """A cell with a dense layer after it."""

    def __init__(
        self, cell: Any, output_size: int, activation: Any = None, reuse: Any = None
    ) -> None:
        super().__init__(_reuse=reuse)
        self._cell = cell
        self._output_size = output_size
        self._activation = activation

    @property
    def state_size(self) -> Any:
        return self._cell.state_size

    @property
    def output_size(self) -> int:
        return self._output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self._cell.zero_state(batch_size, dtype)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        output, state = self._cell(inputs, state)
        shape = [tf.dimension_value(output.shape[1]), self._output_size]
        kernel = tf.get_variable("kernel", shape, output.dtype)
        bias = tf.get_variable("bias", shape[1:], output.dtype, tf.zeros_initializer())
        output = tf.nn.bias_add(tf.matmul(output, kernel), bias)
        if self._activation:
            output = self._activation(output)
        return output, state
