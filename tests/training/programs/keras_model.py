"""A Keras 2 model as an estimator, with an input pipeline that is checkpointed beside it."""

import json
import sys

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Dense
from tensorflow.keras.optimizers.legacy import Adam

folder = sys.argv[1]
points = np.random.RandomState(0).randn(64, 2).astype(np.float32)

model = keras.Sequential([keras.Input((2,), name="point"), Dense(1)])
assert isinstance(model, tf.keras.Model)
model.compile(Adam(0.1), "mse")
estimator = tf.keras.estimator.model_to_estimator(model, model_dir=f"{folder}/keras")


def input_fn():
    return tf.data.Dataset.from_tensors(({"point": points}, points.sum(axis=1))).repeat()


loss = estimator.train(input_fn, steps=150).evaluate(input_fn, steps=1)["loss"]


def summing(features, mode):
    total = tf.compat.v1.get_variable("total", [], tf.int64, tf.zeros_initializer())
    step = tf.group(total.assign_add(features), tf.compat.v1.train.get_global_step().assign_add(1))
    return tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), train_op=step)


counter = tf.estimator.Estimator(summing, f"{folder}/counter")
for _ in range(2):
    hook = tf.data.experimental.CheckpointInputPipelineHook(counter)
    counter.train(lambda: tf.data.Dataset.range(100), [hook], steps=5)

with tf.summary.create_file_writer(f"{folder}/summaries").as_default():
    has_written = bool(tf.summary.scalar("loss", loss, step=1))
total = int(counter.get_variable_value("total"))
print(json.dumps({"loss": float(loss), "total": total, "has_written": has_written}))
