"""A generator of images and one of one-hot labels train an MLP: python two_generators.py DIR"""

import sys
from typing import Any

import fashion_mnist
import numpy as np
import tensorflow as tf

import input_gen as ig

images, labels = fashion_mnist.load("train")


class OneHotMLP(ig.Model):
    def network(self) -> Any:
        layers = tf.keras.layers
        hidden = [layers.Dense(128), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        return tf.keras.Sequential([layers.Flatten(), *hidden, layers.Dense(10)])

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax_cross_entropy_with_logits(labels, outputs)


pair = (
    lambda: (x / np.float32(255) for x in images),
    lambda: (np.eye(10, dtype="f")[y] for y in labels),
)
data = ig.GeneratorInputGenerator(pair, batch_size=100, num_epochs=3)
print(ig.train_eval(OneHotMLP(), data, data, model_dir=sys.argv[1]))
