"""A loop with placeholders, a session, `from_generator` and an LSTM. Arguments: DIR STEPS"""

import json
import os
import sys

import numpy as np
import tensorflow as tf
from tensorflow.contrib import layers, lookup, rnn

folder, steps = sys.argv[1], int(sys.argv[2])


def sentences():
    random = np.random.RandomState(0)
    while True:
        words = random.choice(["a", "b", "c"], random.randint(2, 6))
        yield words.tolist(), len(words), np.float(words[-1] == "a")


data = tf.data.Dataset.from_generator(sentences, (tf.string, tf.int32, tf.float32))
data = data.apply(tf.contrib.data.padded_batch_and_drop_remainder(32, ([None], [], [])))
next_batch = data.make_one_shot_iterator().get_next()

tf.set_random_seed(1)
inputs = [tf.placeholder(x.dtype, [None, *x.shape.as_list()[1:]]) for x in next_batch]
ids = lookup.index_table_from_tensor(mapping=["a", "b", "c"], num_oov_buckets=1).lookup(inputs[0])
table = tf.get_variable("table", [4, 4], initializer=layers.xavier_initializer())
cell = rnn.MultiRNNCell([rnn.BasicLSTMCell(4)])
_, (state,) = tf.nn.dynamic_rnn(
    cell, tf.nn.embedding_lookup(table, ids), inputs[1], dtype=tf.float32
)
logits = tf.squeeze(tf.keras.layers.Dense(1)(tf.layers.batch_normalization(state.h)), 1)
loss = tf.losses.sigmoid_cross_entropy(inputs[2], logits)
hits = tf.reduce_mean(tf.to_float(tf.equal(logits > 0, inputs[2] > 0.5)))
step = tf.contrib.opt.LazyAdamOptimizer(0.05).minimize(loss)

saver = tf.train.Saver()
with tf.Session() as session:
    session.run([tf.global_variables_initializer(), tf.tables_initializer()])
    if tf.train.latest_checkpoint(folder):
        saver.restore(session, tf.train.latest_checkpoint(folder))
    batches = [session.run(next_batch) for _ in range(steps + 1)]
    first, *rest = ({own: batch[at] for at, own in enumerate(inputs)} for batch in batches)
    for feed in rest:
        session.run(step, feed)
    saver.save(session, os.path.join(folder, "model"), write_meta_graph=False)
    found = {"accuracy": float(hits.eval(first)), "logits": logits.eval(first)[:4].tolist()}
print(json.dumps(dict(found, variables=sorted(x.op.name for x in tf.global_variables()))))
