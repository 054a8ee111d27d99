"""Predicts clicks and purchases at once. One embedding serves the item and the history."""

import sys
from typing import Any

import tensorflow as tf
from shop_logs import impressions

import input_gen as ig
from input_gen_models import IdEmbedding

TASKS = ["click", "buy"]


class Network(tf.keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.items = IdEmbedding(16, max_ids=1000)
        self.hidden = tf.keras.layers.Dense(32, "relu")
        self.heads = tf.keras.layers.Dense(len(TASKS))

    def call(self, features: Any) -> Any:
        item = self.items(features["item"])
        taste = tf.reduce_sum(self.items(features["history"]), axis=1)
        logits = self.heads(self.hidden(tf.concat([item * taste, features["price"][:, None]], 1)))
        return dict(zip(TASKS, tf.unstack(logits, axis=1), strict=True))


class Ranker(ig.Model):
    feature_spec = {
        "item": ig.FeatureSpec((), "int64"),
        "history": ig.FeatureSpec((None,), "int64", layout="ragged"),
        "price": ig.FeatureSpec((), "float32"),
    }
    label_spec = dict.fromkeys(TASKS, ig.FeatureSpec((), "float32"))

    def network(self) -> tf.keras.Model:
        return Network()

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        return sum(tf.nn.sigmoid_cross_entropy_with_logits(labels[x], outputs[x]) for x in TASKS)

    def predictions(self, outputs: Any) -> dict[str, tf.Tensor]:
        # A prediction that has a label's name is that task's score.
        return {task: tf.sigmoid(logits) for task, logits in outputs.items()}


def data(day: int) -> ig.InputGenerator:
    return ig.ArrayInputGenerator(impressions(day), batch_size=256, num_epochs=5)


if __name__ == "__main__":
    model, folder = Ranker(learning_rate=0.01), sys.argv[1]
    gate = ig.Gate("click/group_auc", max_drop=0.02)
    results = ig.train_eval(model, data(0), data(1), model_dir=folder, group_by="user", gate=gate)
    ig.export(model, model_dir=folder, export_dir=f"{folder}/export")
    print(results["eval"])
