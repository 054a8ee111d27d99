"""`AttentionWrapper`: a cell that also reads what it has attended to at the step before."""

from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf


class AttentionWrapperState(NamedTuple):
    """With a list of mechanisms, each of the last three is a tuple."""

    cell_state: Any
    attention: Any
    time: Any
    alignments: Any
    alignment_history: Any
    attention_state: Any

    def clone(self, **changes: Any) -> "AttentionWrapperState":
        """The new values take on the static shapes of the old, which a loop needs."""

        def with_its_shape(old: Any, new: Any) -> Any:
            if tf.is_tensor(old) and tf.is_tensor(new):
                new = tf.identity(new)
                new.set_shape(old.shape)
            return new

        return tf.nest.map_structure(with_its_shape, self, self._replace(**changes))


def _compute_attention(
    attention_mechanism: Any, cell_output: Any, attention_state: Any, attention_layer: Any
) -> tuple[Any, Any, Any]:
    """The attention, the alignments, and the mechanism's next state."""
    alignments, state = attention_mechanism(cell_output, state=attention_state)
    context = tf.matmul(alignments[:, None], attention_mechanism.values)[:, 0]
    if attention_layer is None:
        return context, alignments, state
    return attention_layer(tf.concat([cell_output, context], 1)), alignments, state


class AttentionWrapper(tf.nn.rnn_cell.RNNCell):
    def __init__(
        self,
        cell: Any,
        attention_mechanism: Any,
        attention_layer_size: Any = None,
        alignment_history: bool = False,
        cell_input_fn: Any = None,
        output_attention: bool = True,
        initial_cell_state: Any = None,
        name: str | None = None,
        attention_layer: Any = None,
        attention_fn: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        if attention_layer_size is not None and attention_layer is not None:
            raise ValueError("Give only one of attention_layer_size and attention_layer.")
        self._is_multi = isinstance(attention_mechanism, list | tuple)
        mechanisms = _as_tuple(attention_mechanism)
        layers: Any = None
        if attention_layer is not None:
            layers = _as_tuple(attention_layer)
        if attention_layer_size is not None:
            options = {"name": "attention_layer", "use_bias": False, "dtype": mechanisms[0].dtype}
            layers = tuple(tf.layers.Dense(x, **options) for x in _as_tuple(attention_layer_size))
        self._attention_layer_size = 0
        for mechanism, layer in zip(mechanisms, layers or [None] * len(mechanisms), strict=True):
            width = tf.dimension_value(mechanism.values.shape[-1])
            if layer is not None:
                shape = layer.compute_output_shape(tf.TensorShape([None, cell.output_size + width]))
                width = tf.dimension_value(shape[-1])
            self._attention_layer_size += width
        self._cell = cell
        self._attention_mechanisms = mechanisms
        self._attention_layers = layers
        self._attention_fn = attention_fn or _compute_attention
        self._cell_input_fn = cell_input_fn or (lambda *both: tf.concat(both, -1))
        self._output_attention = output_attention
        self._alignment_history = alignment_history
        self._initial_cell_state = initial_cell_state

    @property
    def output_size(self) -> Any:
        if self._output_attention:
            return self._attention_layer_size
        return self._cell.output_size

    @property
    def state_size(self) -> Any:
        sizes = [each.alignments_size for each in self._attention_mechanisms]
        return AttentionWrapperState(
            cell_state=self._cell.state_size,
            attention=self._attention_layer_size,
            time=tf.TensorShape([]),
            alignments=self._item_or_tuple(sizes),
            alignment_history=self._item_or_tuple(
                x if self._alignment_history else () for x in sizes
            ),
            attention_state=self._item_or_tuple(x.state_size for x in self._attention_mechanisms),
        )

    def zero_state(self, batch_size: Any, dtype: Any) -> AttentionWrapperState:
        def history_of(alignments: Any) -> Any:
            if not self._alignment_history:
                return ()
            return tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=alignments.shape)

        cell_state = self._initial_cell_state
        if cell_state is None:
            cell_state = self._cell.zero_state(batch_size, dtype)
        with tf.control_dependencies(self._batch_size_checks(batch_size)):
            cell_state = tf.nest.map_structure(tf.identity, cell_state)
        mechanisms = self._attention_mechanisms
        alignments = [each.initial_alignments(batch_size, dtype) for each in mechanisms]
        return AttentionWrapperState(
            cell_state=cell_state,
            attention=tf.zeros([batch_size, self._attention_layer_size], dtype),
            time=tf.zeros([], tf.int32),
            alignments=self._item_or_tuple(alignments),
            alignment_history=self._item_or_tuple(map(history_of, alignments)),
            attention_state=self._item_or_tuple(
                x.initial_state(batch_size, dtype) for x in mechanisms
            ),
        )

    def call(self, inputs: Any, state: AttentionWrapperState) -> tuple[Any, AttentionWrapperState]:
        inputs = self._cell_input_fn(inputs, state.attention)
        output, cell_state = self._cell(inputs, state.cell_state)
        with tf.control_dependencies(self._batch_size_checks(tf.shape(output)[0])):
            output = tf.identity(output)
        states = self._for_each(state.attention_state)
        layers = self._attention_layers or [None] * len(states)
        given = zip(self._attention_mechanisms, states, layers, strict=True)
        found = [self._attention_fn(x, output, own, layer) for x, own, layer in given]
        attentions, alignments, states = zip(*found, strict=True)
        histories = self._for_each(state.alignment_history)
        if self._alignment_history:
            histories = [
                x.write(state.time, own) for x, own in zip(histories, alignments, strict=True)
            ]
        next_state = AttentionWrapperState(
            cell_state=cell_state,
            attention=tf.concat(attentions, 1),
            time=state.time + 1,
            alignments=self._item_or_tuple(alignments),
            alignment_history=self._item_or_tuple(histories),
            attention_state=self._item_or_tuple(states),
        )
        if self._output_attention:
            return next_state.attention, next_state
        return output, next_state

    def _batch_size_checks(self, batch_size: Any, error_message: str | None = None) -> list[Any]:
        message = error_message or (
            "The memory has another batch size than the decoder. For beam search, repeat the "
            "memory and its lengths with tile_batch."
        )
        sizes = (each.batch_size for each in self._attention_mechanisms)
        return [tf.assert_equal(batch_size, size, message=message) for size in sizes]

    def _item_or_tuple(self, values: Any) -> Any:
        if self._is_multi:
            return tuple(values)
        return next(iter(values))

    def _for_each(self, value: Any) -> Any:
        if self._is_multi:
            return value
        return [value]


def _as_tuple(given: Any) -> tuple[Any, ...]:
    if isinstance(given, list | tuple):
        return tuple(given)
    return (given,)
