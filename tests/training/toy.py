"""A linear model whose every result NumPy can work out."""

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen.training import optimizers

POINTS = np.random.default_rng(0).normal(size=(37, 3)).astype(np.float32)
TARGETS = POINTS @ np.float32([1, -2, 3])
RATE = 0.1


class Line(ig.Model):
    def __init__(self, **options):
        specs = {
            "feature_spec": {"x": ig.FeatureSpec((3,), "float32")},
            "label_spec": ig.FeatureSpec((), "float32"),
        }
        super().__init__(optimizer=optimizers.sgd, learning_rate=RATE, **specs | options)

    def network(self):
        return tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="line")

    def loss(self, outputs, labels):
        return tf.square(outputs[:, 0] - labels)

    def metrics(self, outputs, labels):
        return {"label": labels}


class BranchingLine(Line):
    """Its layer has an `if` on a tensor, which works only if Keras has AutoGraph rewrite it."""

    def network(self):
        class Branching(tf.keras.layers.Dense):
            def call(self, inputs):
                if tf.reduce_max(inputs) > 1000:
                    inputs = tf.zeros_like(inputs)
                return tf.matmul(inputs, self.kernel)

        return Branching(1, use_bias=False, kernel_initializer="zeros", name="line")


def data(**options):
    return ig.ArrayInputGenerator({"x": POINTS}, TARGETS, **options)


def weights(model_dir):
    return tf.train.load_variable(str(model_dir), "line/kernel")[:, 0]


def descend(batches):
    found = np.zeros(3)
    for features, labels in batches:
        found -= RATE * 2 * features["x"].T @ (features["x"] @ found - labels) / len(labels)
    return found


def loss_at(found):
    return np.mean((POINTS @ found - TARGETS) ** 2)
