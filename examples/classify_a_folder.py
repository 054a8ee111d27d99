"""A subfolder of images for each class: python classify_a_folder.py FOLDER DIR"""

import os
import sys
from typing import Any

import tensorflow as tf

import input_gen as ig

folder, model_dir = sys.argv[1:]
crop = ig.RandomResizedCrop(area=(0.7, 1.0), eval_fraction=0.95, antialias=True)


class Classifier(ig.Model):
    feature_spec = {"image": ig.FeatureSpec((24, 24, 3), "float32", fit=crop, convert=True)}
    label_spec = ig.FeatureSpec((), "int64")

    def network(self) -> Any:
        layers, classes = tf.keras.layers, sum(each.is_dir() for each in os.scandir(folder))
        hidden = [layers.Conv2D(16, 3, 2, activation="relu"), layers.Flatten()]
        return tf.keras.Sequential([*hidden, layers.Dense(classes)])

    def loss(self, outputs: Any, labels: Any) -> Any:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)

    def metrics(self, outputs: Any, labels: Any) -> Any:
        return {"accuracy": tf.argmax(outputs, axis=1) == labels}


def share(start: float, stop: float) -> ig.InputGenerator:
    """A file stays on its side of the split when others are added."""
    return ig.ImageFolderInputGenerator(folder, transforms=[ig.Split("path", start, stop)])


model, train, test = Classifier(learning_rate=5e-3), share(0, 0.8), share(0.8, 1)
print(ig.train_eval(model, train, test, model_dir=model_dir, max_steps=300))
ig.export(model, train, model_dir=model_dir, export_dir=f"{model_dir}/export")
