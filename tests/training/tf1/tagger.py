"""A BiLSTM-CRF tagger as an Estimator, on made-up sentences. Arguments: DIR STEPS"""

import json
import sys

import numpy as np
import tensorflow as tf


def sentences():
    """A word is a name if the word 0 stands before it, and a place if the word 1 follows it."""
    random = np.random.RandomState(0)
    while True:
        words = random.randint(6, size=random.randint(2, 8))
        is_name, is_place = np.append(False, words[:-1] == 0), np.append(words[1:] == 1, False)
        yield (words, len(words)), np.where(is_name, 1, 2 * is_place)


def input_fn():
    shapes = (([None], []), [None])
    data = tf.data.Dataset.from_generator(sentences, ((tf.int32, tf.int32), tf.int32), shapes)
    return data.padded_batch(32, shapes)


def model_fn(features, labels, mode):
    words, lengths = features
    steps = tf.transpose(tf.nn.embedding_lookup(tf.get_variable("words", [6, 4]), words), [1, 0, 2])
    forward = tf.contrib.rnn.LSTMBlockFusedCell(6)
    backward = tf.contrib.rnn.TimeReversedFusedRNN(tf.contrib.rnn.LSTMBlockFusedCell(6))
    both = [x(steps, dtype=tf.float32, sequence_length=lengths)[0] for x in (forward, backward)]
    logits = tf.layers.dense(tf.transpose(tf.concat(both, -1), [1, 0, 2]), 3)
    likelihood, transitions = tf.contrib.crf.crf_log_likelihood(logits, labels, lengths)
    tags, _ = tf.contrib.crf.crf_decode(logits, transitions, lengths)
    loss = -tf.reduce_mean(likelihood)
    metrics = {"accuracy": tf.metrics.accuracy(labels, tags, tf.sequence_mask(lengths))}
    step = tf.train.AdamOptimizer(0.05).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step, eval_metric_ops=metrics)


estimator = tf.estimator.Estimator(
    model_fn, config=tf.contrib.learn.RunConfig(model_dir=sys.argv[1])
)
if int(sys.argv[2]):
    hooks = tf.contrib.learn.monitors.replace_monitors_with_hooks([], estimator)
    estimator.train(input_fn, hooks, steps=int(sys.argv[2]))
found = {key: float(value) for key, value in estimator.evaluate(input_fn, 2).items()}
print(json.dumps(dict(found, variables=estimator.get_variable_names())))
