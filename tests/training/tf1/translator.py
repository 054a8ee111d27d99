"""Learns to reverse made-up sentences with attention, and decodes by beams. Arguments: DIR STEPS"""

import json
import os
import sys

import numpy as np
import tensorflow as tf
from tensorflow.contrib import rnn, seq2seq

START, END, WORDS, UNITS, BEAMS = 0, 1, 7, 16, 3
folder, steps = sys.argv[1], int(sys.argv[2])
source, target = (tf.placeholder(tf.int32, [None, None]) for _ in range(2))
lengths = tf.placeholder(tf.int32, [None])


def batch(random):
    sizes = random.randint(1, 5, 32)
    words, wanted = np.full((2, 32, sizes.max() + 1), END)
    for row, size in enumerate(sizes):
        words[row, :size] = random.randint(2, WORDS, size)
        wanted[row, :size] = words[row, :size][::-1]
    return {source: words, target: wanted, lengths: sizes + 1}


table = tf.get_variable("embedding", [WORDS, 8])
memory, last = tf.nn.dynamic_rnn(
    tf.keras.layers.GRUCell(UNITS), tf.nn.embedding_lookup(table, source), lengths, dtype=tf.float32
)
starts = tf.fill(tf.shape(lengths), START)


def decoder_of(beams):
    own, own_lengths, first = seq2seq.tile_batch([memory, lengths, last], beams)
    mechanism = seq2seq.BahdanauAttention(UNITS, own, own_lengths, normalize=True)
    cell = seq2seq.AttentionWrapper(rnn.LayerNormBasicLSTMCell(UNITS), mechanism, UNITS)
    state = cell.zero_state(tf.size(own_lengths), tf.float32)
    return cell, state.clone(cell_state=rnn.LSTMStateTuple(first, first)), tf.layers.Dense(WORDS)


with tf.variable_scope("decode"):
    cell, state, output = decoder_of(1)
    inputs = tf.nn.embedding_lookup(table, tf.concat([starts[:, None], target[:, :-1]], 1))
    decoder = seq2seq.BasicDecoder(cell, seq2seq.TrainingHelper(inputs, lengths), state, output)
    logits = seq2seq.dynamic_decode(decoder, impute_finished=True)[0].rnn_output
with tf.variable_scope("decode", reuse=True):
    cell, state, output = decoder_of(BEAMS)
    decoder = seq2seq.BeamSearchDecoder(cell, table, starts, END, state, BEAMS, output, 0.6)
    beams = seq2seq.dynamic_decode(decoder, maximum_iterations=5)[0]
loss = seq2seq.sequence_loss(logits, target, tf.sequence_mask(lengths, dtype=tf.float32))
step = tf.train.AdamOptimizer(0.02).minimize(loss)

saver = tf.train.Saver()
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    if tf.train.latest_checkpoint(folder):
        saver.restore(session, tf.train.latest_checkpoint(folder))
    random = np.random.RandomState(0)
    first = batch(random)
    for _ in range(steps):
        session.run(step, batch(random))
    saver.save(session, os.path.join(folder, "model"), write_meta_graph=False)
    ids, found = session.run([beams.predicted_ids, loss], first)
is_right = (ids[:, :, 0] == first[target][:, : ids.shape[1]]).all(axis=1)
results = {"accuracy": float(is_right.mean()), "loss": float(found), "beams": ids[:4].tolist()}
print(json.dumps(dict(results, variables=sorted(x.op.name for x in tf.global_variables()))))
