"""A linear-chain conditional random field (Lafferty, McCallum and Pereira, 2001).

A sequence of tags scores the sum of its tags' potentials and of the transitions between them.
Potentials are `[batch, time, tags]`, and `transition_params[i, j]` scores tag j after tag i.
"""

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from .masking import rows_where


def crf_unary_score(tag_indices: Any, sequence_lengths: Any, inputs: Any) -> Any:
    inputs = tf.convert_to_tensor(inputs)
    return _sum_within(tf.gather(inputs, tag_indices, batch_dims=2), sequence_lengths)


def crf_binary_score(tag_indices: Any, sequence_lengths: Any, transition_params: Any) -> Any:
    tags = tf.convert_to_tensor(tag_indices)
    pairs = tags[:, :-1] * tf.shape(transition_params, out_type=tags.dtype)[0] + tags[:, 1:]
    scores = tf.gather(tf.reshape(transition_params, [-1]), pairs)
    return _sum_within(scores, tf.convert_to_tensor(sequence_lengths) - 1)


def crf_sequence_score(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any
) -> Any:
    unary = crf_unary_score(tag_indices, sequence_lengths, inputs)
    return unary + crf_binary_score(tag_indices, sequence_lengths, transition_params)


def crf_multitag_sequence_score(
    inputs: Any, tag_bitmap: Any, sequence_lengths: Any, transition_params: Any
) -> Any:
    """That of all sequences together whose tags the bitmap allows."""
    allowed = tf.where_v2(tf.cast(tag_bitmap, tf.bool), inputs, -np.inf)
    return crf_log_norm(allowed, sequence_lengths, transition_params)


def crf_log_norm(inputs: Any, sequence_lengths: Any, transition_params: Any) -> Any:
    """The forward algorithm. An empty sequence gets 0."""
    inputs = tf.convert_to_tensor(inputs)
    lengths = tf.cast(sequence_lengths, tf.int32)

    def advance(time: Any, sums: Any) -> tuple[Any, Any]:
        later = steps.read(time) + tf.reduce_logsumexp(sums[:, :, None] + transition_params, 1)
        return time + 1, rows_where(time < lengths, later, sums)

    steps = _by_step(inputs)
    _, sums = tf.while_loop(lambda time, _: time < tf.shape(inputs)[1], advance, (1, inputs[:, 0]))
    total = tf.reduce_logsumexp(sums, 1)
    return tf.where(lengths > 0, total, tf.zeros_like(total))


def crf_log_likelihood(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any = None
) -> tuple[Any, Any]:
    """Also gives the transitions, which by default are a new variable."""
    inputs = tf.convert_to_tensor(inputs)
    if transition_params is None:
        tags = tf.dimension_value(inputs.shape[2])
        transition_params = tf.get_variable("transitions", [tags, tags])
    score = crf_sequence_score(inputs, tag_indices, sequence_lengths, transition_params)
    return score - crf_log_norm(inputs, sequence_lengths, transition_params), transition_params


def crf_decode(potentials: Any, transition_params: Any, sequence_length: Any) -> tuple[Any, Any]:
    """Viterbi's algorithm: the best tags, with 0 past each sequence's end, and their score."""
    potentials = tf.convert_to_tensor(potentials)
    lengths = tf.maximum(tf.cast(sequence_length, tf.int32), 1)
    count = tf.shape(potentials)[1]
    steps = _by_step(potentials)

    def forward(time: Any, best: Any, origins: Any) -> tuple[Any, Any, Any]:
        scores = best[:, :, None] + transition_params
        later = steps.read(time) + tf.reduce_max(scores, 1)
        origins = origins.write(time, tf.argmax(scores, 1, output_type=tf.int32))
        return time + 1, rows_where(time < lengths, later, best), origins

    def backward(time: Any, tag: Any, tags: Any) -> tuple[Any, Any, Any]:
        tags = tags.write(time, tf.where(time < lengths, tag, tf.zeros_like(tag)))
        earlier = tf.gather(origins.read(time), tag[:, None], batch_dims=1)[:, 0]
        return time - 1, rows_where(time < lengths, earlier, tag), tags

    start = (1, potentials[:, 0], tf.TensorArray(tf.int32, count))
    _, best, origins = tf.while_loop(lambda time, *_: time < count, forward, start)
    start = (count - 1, tf.argmax(best, 1, output_type=tf.int32), tf.TensorArray(tf.int32, count))
    _, first, tags = tf.while_loop(lambda time, *_: time > 0, backward, start)
    decoded = tf.transpose(tags.write(0, first).stack())
    decoded.set_shape(potentials.shape[:2])
    return decoded, tf.reduce_max(best, 1)


def viterbi_decode(score: np.ndarray, transition_params: np.ndarray) -> tuple[list[Any], Any]:
    """The same for one sequence, `[time, tags]`, in NumPy."""
    best = score[0]
    origins = []
    for potentials in score[1:]:
        scores = best[:, None] + transition_params
        origins.append(scores.argmax(axis=0))
        best = (potentials + scores.max(axis=0)).astype(score.dtype)
    tags = [best.argmax()]
    for own in reversed(origins):
        tags.append(own[tags[-1]])
    return tags[::-1], best.max()


def _by_step(potentials: Any) -> Any:
    """Slicing in a loop would make a gradient of the whole size for every step."""
    steps = tf.TensorArray(potentials.dtype, tf.shape(potentials)[1])
    return steps.unstack(tf.transpose(potentials, [1, 0, 2]))


def _sum_within(scores: Any, lengths: Any) -> Any:
    return tf.reduce_sum(scores * tf.sequence_mask(lengths, tf.shape(scores)[1], scores.dtype), 1)
