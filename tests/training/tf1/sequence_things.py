"""Prints the variables, values and gradients of `crf`, `rnn`, `seq2seq` and `image`."""

import json
import zlib

import numpy as np
import tensorflow as tf
from tensorflow.contrib import crf, image, rnn, seq2seq
from tensorflow.contrib.seq2seq.python.ops import attention_wrapper

LENGTHS = [4, 1, 3]
TAGS = np.random.RandomState(0).randint(5, size=(3, 4)).astype(np.int32)
found = {}


def numbers(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape).astype(np.float32)


def measure(name, make):
    """Random first values differ between the versions, so each variable is set by its name."""
    with tf.Graph().as_default(), tf.Session() as session:
        steps = tf.placeholder_with_default(numbers("steps", (3, 4, 5)), [None, None, 5])
        results = [tf.convert_to_tensor(x) for x in tf.nest.flatten(make(steps))]
        variables = tf.global_variables()
        floats = [x for x in results if x.dtype.is_floating]
        total = sum(tf.reduce_sum(tf.sin(tf.clip_by_value(x, -50, 50))) for x in floats)
        gradients = [] if "beam" in name or not floats else tf.gradients(total, [steps, *variables])
        gradients = [
            tf.reduce_sum(tf.sin(3 * tf.convert_to_tensor(x))) for x in gradients if x is not None
        ]
        tf.global_variables_initializer().run()
        first = {x.op.name: x.eval() for x in variables}
        for each in variables:
            each.load(numbers(each.op.name, each.shape.as_list()) / 2)
        values, slopes = session.run([results, gradients])
    summary = [np.sin(np.clip(x.ravel(), -50, 50) + np.arange(x.size)).sum() for x in values]
    found[name] = {
        # A variable of one value is there with that, and a random one with `None`.
        "variables": {
            k: float(x.flat[0]) if x.min() == x.max() else None for k, x in first.items()
        },
        "shapes": [list(x.shape) for x in values],
        "values": list(map(float, summary)),
        "gradients": list(map(float, slopes)),
    }


def with_a_crf(steps, lengths=LENGTHS, time=4):
    steps, tags = steps[:, :time], tf.placeholder_with_default(TAGS[:, :time], [None, None])
    likelihood, transitions = crf.crf_log_likelihood(steps, tags, tf.constant(lengths))
    if 0 in lengths:
        return likelihood
    return likelihood, crf.crf_decode(steps, transitions, tf.constant(lengths))


measure("crf", with_a_crf)
measure("crf of none", lambda x: with_a_crf(x, [4, 0, 2]))
measure("crf of one", lambda x: with_a_crf(x, [1, 1, 1], 1))
measure(
    "crf of several tags",
    lambda x: tf.stop_gradient(
        crf.crf_multitag_sequence_score(
            tf.reshape(x, [3, 4, 5]),
            tf.constant(numbers("a", (3, 4, 5)) > -0.5),
            tf.constant(LENGTHS),
            numbers("b", (5, 5)),
        )
    ),
)
tags, score = crf.viterbi_decode(numbers("a", (6, 3)), numbers("b", (3, 3)))
found["viterbi"] = [list(map(int, tags)), float(score)]

CELLS = {
    "block": lambda: rnn.LSTMBlockCell(2),
    "block with peepholes": lambda: rnn.LSTMBlockCell(2, 0.5, 0.3, True),
    "layer norm": lambda: rnn.LayerNormBasicLSTMCell(3, norm_gain=2.0, norm_shift=0.5),
    "no layer norm": lambda: rnn.LayerNormBasicLSTMCell(2, layer_norm=False),
    "gru": lambda: rnn.GRUBlockCell(2),
    "gru 2": lambda: rnn.GRUBlockCellV2(2),
    "projection": lambda: rnn.OutputProjectionWrapper(rnn.GRUCell(2), 3, tf.tanh),
}
for name, cell in CELLS.items():
    measure(name, lambda x, cell=cell: tf.nn.dynamic_rnn(cell(), x, LENGTHS, dtype=tf.float32))


def fused(steps):
    steps = tf.transpose(steps, [1, 0, 2])
    options = {"dtype": tf.float32, "sequence_length": tf.constant(LENGTHS)}
    backward = rnn.TimeReversedFusedRNN(rnn.LSTMBlockFusedCell(2, use_peephole=True, cell_clip=0.4))
    first = rnn.LSTMStateTuple(steps[0, :, :2], steps[1, :, :2])
    adapted = rnn.TimeReversedFusedRNN(rnn.FusedRNNCellAdaptor(rnn.GRUCell(2), True))
    return [
        rnn.LSTMBlockFusedCell(2)(steps, **options),
        backward(steps, **options),
        rnn.LSTMBlockFusedCell(2, name="own")(steps, initial_state=first),
        adapted(steps, dtype=tf.float32),
    ]


def stacked(steps):
    cells = [[rnn.GRUCell(2), rnn.LSTMCell(3)] for _ in range(4)]
    options = {"dtype": tf.float32, "sequence_length": LENGTHS}
    return [
        rnn.stack_bidirectional_dynamic_rnn(*cells[:2], steps, **options),
        rnn.stack_bidirectional_rnn(*cells[2:], tf.unstack(steps, 4, 1), scope="static", **options),
    ]


measure("fused", fused)
measure("stacked", stacked)


def attending(mechanism, rows=3, **options):
    cell = seq2seq.AttentionWrapper(rnn.LSTMCell(4), mechanism, **options)
    return cell, cell.zero_state(rows, tf.float32)


def decoded(cell, state, helper, **options):
    decoder = seq2seq.BasicDecoder(cell, helper, state, tf.layers.Dense(5))
    return without_arrays(seq2seq.dynamic_decode(decoder, **options))


def without_arrays(results):
    return [x.stack() if isinstance(x, tf.TensorArray) else x for x in tf.nest.flatten(results)]


class Own(attention_wrapper._BaseAttentionMechanism):
    def __call__(self, query, state):
        alignments = self._probability_fn(self.keys[:, :, 0] * query[:, :1], state)
        return alignments, alignments + state


MECHANISMS = {
    "luong": lambda x: seq2seq.LuongAttention(4, x, LENGTHS),
    "scaled": lambda x: seq2seq.LuongAttention(4, x, None, True, seq2seq.hardmax),
    "bahdanau": lambda x: seq2seq.BahdanauAttention(2, x, LENGTHS),
    "normalized": lambda x: seq2seq.BahdanauAttention(2, x, LENGTHS, True, score_mask_value=-1.0),
    "monotonic": lambda x: seq2seq.BahdanauMonotonicAttention(2, x, LENGTHS, score_bias_init=1.0),
    "recursive": lambda x: seq2seq.LuongMonotonicAttention(4, x, LENGTHS, True, mode="recursive"),
    "hard": lambda x: seq2seq.LuongMonotonicAttention(4, x, mode="hard"),
    "own": lambda x: Own(
        None, x, lambda y, _: tf.nn.softmax(y), LENGTHS, tf.layers.Dense(1, dtype=tf.float32)
    ),
}
for name, make in MECHANISMS.items():
    measure(
        name,
        lambda x, make=make: decoded(*attending(make(x)), seq2seq.TrainingHelper(x, [2, 4, 0])),
    )


def with_two_mechanisms(steps):
    both = [MECHANISMS[name](steps) for name in ("luong", "bahdanau")]
    options = {"attention_layer_size": [2, 3], "alignment_history": True, "output_attention": False}
    helper = seq2seq.TrainingHelper(tf.transpose(steps, [1, 0, 2]), LENGTHS, time_major=True)
    return decoded(
        *attending(both, **options), helper, impute_finished=True, output_time_major=True
    )


measure("two mechanisms", with_two_mechanisms)
HELPERS = {
    "greedy": lambda x: seq2seq.GreedyEmbeddingHelper(numbers("e", (5, 5)) * 3, [0, 1, 2], 3),
    "cold": lambda x: seq2seq.SampleEmbeddingHelper(numbers("e", (5, 5)), [0, 1, 2], 4, 1e-6),
    "never drawn": lambda x: seq2seq.ScheduledEmbeddingTrainingHelper(x, LENGTHS, x[0], 0.0),
    "own outputs": lambda x: seq2seq.ScheduledOutputTrainingHelper(
        x, LENGTHS, 1.0, next_inputs_fn=tf.tanh, auxiliary_inputs=x[:, :, :2]
    ),
    "inference": lambda x: seq2seq.InferenceHelper(
        tf.tanh, [5], tf.float32, x[:, 0], lambda y: y[:, 0] > 0.2
    ),
    "custom": lambda x: seq2seq.CustomHelper(
        lambda: (x[:, 0, 0] > 9, x[:, 0]),
        lambda time, outputs, state: tf.argmin(outputs, 1, output_type=tf.int32),
        lambda time, outputs, state, sample_ids: (sample_ids + time > 3, outputs, state),
    ),
}
for name, make in HELPERS.items():
    measure(
        name, lambda x, make=make: decoded(rnn.GRUCell(5), x[:, 0], make(x), maximum_iterations=6)
    )


def beams(steps, **options):
    memory, lengths, first = seq2seq.tile_batch([steps, tf.constant(LENGTHS), steps[:, 0, :4]], 3)
    cell, state = attending(seq2seq.LuongAttention(4, memory, lengths), 9, alignment_history=True)
    state = state.clone(cell_state=rnn.LSTMStateTuple(first, first))
    decoder = seq2seq.BeamSearchDecoder(
        cell, numbers("e", (5, 2)), [4, 1, 3], 0, state, 3, tf.layers.Dense(5), **options
    )
    return without_arrays(seq2seq.dynamic_decode(decoder, maximum_iterations=5))


measure("beams", beams)
measure("beams by length", lambda x: beams(x, length_penalty_weight=2.0))
measure("beams by coverage", lambda x: beams(x, coverage_penalty_weight=0.5))
PARENTS = np.random.RandomState(1).randint(3, size=(5, 4, 3)).astype(np.int32)
measure(
    "tree", lambda _: seq2seq.gather_tree(PARENTS[::-1] * 2 + PARENTS, PARENTS, [5, 2, 0, 9], 4)
)


def losses(steps):
    weights = tf.sequence_mask(LENGTHS, dtype=tf.float32) * np.float32([1, 2, 0, 3])
    ways = [
        (1, 1, 0, 0),
        (1, 0, 0, 0),
        (0, 1, 0, 0),
        (0, 0, 0, 0),
        (0, 0, 1, 1),
        (0, 0, 1, 0),
        (0, 0, 0, 1),
    ]
    return [seq2seq.sequence_loss(steps, tf.constant(TAGS), weights, *map(bool, x)) for x in ways]


measure("losses", losses)
measure(
    "images",
    lambda x: [
        image.rotate(x, 0.4, "BILINEAR"),
        image.translate(x[0], [1, -1]),
        image.transform(x[..., None], [1, 0.2, 0, 0.1, 1, 0, 0.01, 0], output_shape=[2, 6]),
    ],
)
print(json.dumps(found))
