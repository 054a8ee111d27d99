"""Beam search, with the penalties for length and coverage of Wu et al. (2016)."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from .attention import AttentionWrapperState
from .decoding import Decoder
from .helpers import embedding_fn

_map = tf.nest.map_structure


class BeamSearchDecoderState(NamedTuple):
    """Its tensors begin with `[batch, beams]`."""

    cell_state: Any
    log_probs: Any
    finished: Any
    lengths: Any
    accumulated_attention_probs: Any


class BeamSearchDecoderOutput(NamedTuple):
    """For each step's beams: the score, the last id, and the beam that it goes on from."""

    scores: Any
    predicted_ids: Any
    parent_ids: Any


class FinalBeamSearchDecoderOutput(NamedTuple):
    """`predicted_ids` are whole sequences, the best first."""

    predicted_ids: Any
    beam_search_decoder_output: BeamSearchDecoderOutput


def tile_batch(t: Any, multiplier: Any, name: Any = None) -> Any:
    """Repeats each row of each tensor, once for each beam."""

    def tiled(tensor: Any) -> Any:
        tensor = tf.convert_to_tensor(tensor)
        rows = tf.repeat(tf.range(tf.shape(tensor)[0]), multiplier)
        result = tf.gather(tensor, rows)
        count = tf.dimension_value(tensor.shape[0])
        if count is not None and isinstance(multiplier, int):
            result.set_shape([count * multiplier, *tensor.shape[1:]])
        return result

    return _map(tiled, t)


def gather_tree(
    step_ids: Any, parent_ids: Any, max_sequence_lengths: Any, end_token: Any, name: Any = None
) -> Any:
    """Follows each beam of `[time, batch, beams]` back. From its end on it holds `end_token`."""
    step_ids = tf.convert_to_tensor(step_ids)
    end = tf.cast(end_token, step_ids.dtype)
    beams, is_within = _ancestors(parent_ids, max_sequence_lengths)
    ids = tf.where_v2(is_within, tf.gather(step_ids, beams, batch_dims=2), end)
    has_ended = tf.cumsum(tf.cast(tf.equal(ids, end), tf.int32), 0) > 0
    ids = tf.where_v2(has_ended, end, ids)
    ids.set_shape(step_ids.shape)
    return ids


def _ancestors(parent_ids: Any, longest: Any) -> tuple[Any, Any]:
    """At each step, the beam that each final one was; and whether its example was still running."""
    parents = tf.cast(parent_ids, tf.int32)
    shape = tf.shape(parents)
    is_within = tf.range(shape[0])[:, None, None] < tf.cast(longest, tf.int32)[:, None]
    last = tf.zeros_like(parents[0]) + tf.range(shape[2])
    parents = tf.where_v2(is_within, parents, last)
    earlier = tf.scan(
        lambda beams, own: tf.gather(own, beams, batch_dims=1), parents, last, reverse=True
    )
    return tf.concat([earlier[1:], last[None]], 0), is_within


class BeamSearchDecoder(Decoder):
    """`initial_state` has a row for each beam of each example, as `tile_batch` gives it."""

    def __init__(
        self,
        cell: Any,
        embedding: Any,
        start_tokens: Any,
        end_token: Any,
        initial_state: Any,
        beam_width: int,
        output_layer: Any = None,
        length_penalty_weight: Any = 0.0,
        coverage_penalty_weight: Any = 0.0,
        reorder_tensor_arrays: bool = True,
    ) -> None:
        self._cell = cell
        self._embedding_fn = embedding_fn(embedding)
        self._end_token = tf.convert_to_tensor(end_token, tf.int32)
        self._beam_width = beam_width
        self._output_layer = output_layer
        self._length_penalty_weight = length_penalty_weight
        self._coverage_penalty_weight = coverage_penalty_weight
        self._reorder_tensor_arrays = reorder_tensor_arrays
        start_tokens = tf.convert_to_tensor(start_tokens, tf.int32)
        self._batch_size = tf.dimension_value(start_tokens.shape[0]) or tf.size(start_tokens)
        self._start_tokens = tf.tile(start_tokens[:, None], [1, beam_width])
        self._start_inputs = self._embedding_fn(self._start_tokens)
        self._initial_cell_state = _map(self._split, initial_state)

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def tracks_own_finished(self) -> bool:
        return True

    @property
    def output_size(self) -> Any:
        return BeamSearchDecoderOutput(*[tf.TensorShape([self._beam_width])] * 3)

    @property
    def output_dtype(self) -> Any:
        dtype = tf.nest.flatten(self._initial_cell_state)[0].dtype
        return BeamSearchDecoderOutput(dtype, tf.int32, tf.int32)

    def initialize(self, name: Any = None) -> tuple[Any, Any, Any]:
        """Only the first beam is alive, or all would choose the same."""
        finished = tf.zeros_like(self._start_tokens) + tf.range(self._beam_width) > 0
        nothing = tf.zeros_like(finished, self.output_dtype.scores)
        attention = self._attention_in(self._initial_cell_state)
        state = BeamSearchDecoderState(
            cell_state=self._initial_cell_state,
            log_probs=tf.where_v2(finished, tf.constant(-np.inf, nothing.dtype), nothing),
            finished=finished,
            lengths=tf.zeros_like(finished, tf.int64),
            accumulated_attention_probs=attention,
        )
        return finished, self._start_inputs, state

    def step(self, time: Any, inputs: Any, state: Any, name: Any = None) -> tuple[Any, ...]:
        logits, cell_state = self._cell(
            _map(self._merged, inputs), _map(self._merged, state.cell_state)
        )
        logits, cell_state = _map(self._split, (logits, cell_state))
        if self._output_layer is not None:
            logits = self._output_layer(logits)
        outputs, next_state = self._chosen(logits, state._replace(cell_state=cell_state))
        _map(_keep_shape, state, next_state)
        embed = functools.partial(self._embedding_fn, outputs.predicted_ids)
        inputs = tf.cond(tf.reduce_all(next_state.finished), lambda: self._start_inputs, embed)
        return outputs, next_state, inputs, next_state.finished

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        longest = tf.reduce_max(final_state.lengths, 1)
        ids = gather_tree(outputs.predicted_ids, outputs.parent_ids, longest, self._end_token)

        def reordered(array: Any) -> Any:
            if not (isinstance(array, tf.TensorArray) and (array.element_shape.ndims or 0) >= 1):
                return array
            beams, _ = _ancestors(outputs.parent_ids, longest)
            is_running = (
                tf.range(tf.shape(beams, out_type=tf.int64)[0])[:, None, None] < final_state.lengths
            )
            beams = tf.where_v2(is_running, beams, tf.range(self._beam_width))
            steps = array.stack()
            by_beam = tf.reshape(steps, tf.concat([tf.shape(beams), [-1]], 0))
            return tf.reshape(tf.gather(by_beam, beams, batch_dims=2), tf.shape(steps))

        if self._reorder_tensor_arrays:
            final_state = final_state._replace(cell_state=_map(reordered, final_state.cell_state))
        return FinalBeamSearchDecoderOutput(ids, outputs), final_state

    def _chosen(self, logits: Any, state: BeamSearchDecoderState) -> tuple[Any, Any]:
        """The best of all ways to add an id to a beam. A finished one can add only its end."""
        count = tf.shape(logits)[-1]
        is_end = tf.equal(tf.range(count), self._end_token)
        only_the_end = tf.where_v2(is_end, tf.zeros([], logits.dtype), logits.dtype.min)
        finished = state.finished[:, :, None]
        totals = state.log_probs[:, :, None] + tf.where_v2(
            finished, only_the_end, tf.nn.log_softmax(logits)
        )
        lengths = state.lengths[:, :, None] + tf.cast(~finished & ~is_end, tf.int64)
        scores = totals / ((5 + tf.cast(lengths, totals.dtype)) / 6) ** self._length_penalty_weight
        covered = self._attention_in(state.cell_state)
        if tf.is_tensor(covered):
            covered = state.accumulated_attention_probs + covered * tf.cast(
                ~finished, covered.dtype
            )
            # Padding is never attended to, and costs nothing.
            shares = tf.where_v2(
                tf.equal(covered, 0), tf.ones_like(covered), tf.minimum(covered, 1)
            )
            penalty = tf.reduce_sum(tf.log(shares), 2, keepdims=True) * tf.cast(
                finished, shares.dtype
            )
            scores += self._coverage_penalty_weight * penalty

        best, choices = tf.math.top_k(tf.reshape(scores, [self._batch_size, -1]), self._beam_width)
        parents = choices // count
        ids = choices % count

        def of_the_parents(values: Any) -> Any:
            if isinstance(values, tf.TensorArray) or values.shape.ndims == 0:
                return values
            return tf.gather(values, parents, batch_dims=1)

        was_finished = of_the_parents(state.finished)
        return BeamSearchDecoderOutput(best, ids, parents), BeamSearchDecoderState(
            cell_state=_map(of_the_parents, state.cell_state),
            log_probs=tf.gather(tf.reshape(totals, [self._batch_size, -1]), choices, batch_dims=1),
            finished=was_finished | tf.equal(ids, self._end_token),
            lengths=of_the_parents(state.lengths) + tf.cast(~was_finished, tf.int64),
            accumulated_attention_probs=_map(of_the_parents, covered),
        )

    def _attention_in(self, cell_state: Any) -> Any:
        """The mean of its alignments, or `()` if coverage does not count."""
        if tf.get_static_value(tf.convert_to_tensor(self._coverage_penalty_weight)) == 0:
            return ()
        states = [cell_state]
        if type(cell_state) is tuple:
            states = list(cell_state)
        own = [
            tf.nest.flatten(x.alignments) for x in states if isinstance(x, AttentionWrapperState)
        ]
        if not own:
            raise ValueError("coverage_penalty_weight needs a cell with an AttentionWrapper.")
        return tf.reduce_mean([tf.reduce_mean(each, 0) for each in own], 0)

    def _split(self, rows: Any) -> Any:
        return _with_first_axes(rows, 1, [self._batch_size, self._beam_width])

    def _merged(self, beams: Any) -> Any:
        return _with_first_axes(beams, 2, [self._batch_size * self._beam_width])


def _with_first_axes(tensor: Any, count: int, sizes: list[Any]) -> Any:
    """These sizes in the place of its first so many. A scalar is the same for all beams."""
    if isinstance(tensor, tf.TensorArray) or tensor.shape.ndims == 0:
        return tensor
    result = tf.reshape(tensor, tf.concat([sizes, tf.shape(tensor)[count:]], 0))
    known = [size if isinstance(size, int) else None for size in sizes]
    result.set_shape(tf.TensorShape(known).concatenate(tensor.shape[count:]))
    return result


def _keep_shape(old: Any, new: Any) -> None:
    if tf.is_tensor(old):
        new.set_shape(old.shape)
