"""Trains a retriever on clicks with in-batch negatives, and exports each tower by itself."""

import sys
from typing import Any

import tensorflow as tf
from shop_logs import impressions

import input_gen as ig
from input_gen_models import IdEmbedding


class Towers(tf.keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.users = IdEmbedding(16, max_ids=1000, name="users")
        self.items = IdEmbedding(16, max_ids=1000, name="items")

    def call(self, features: Any) -> Any:
        return {"user": self.users(features["user"]), "item": self.items(features["item"])}


class Retriever(ig.Model):
    feature_spec = {"user": ig.FeatureSpec((), "string"), "item": ig.FeatureSpec((), "int64")}
    label_spec = ig.FeatureSpec((), "int64", name="click")

    def network(self) -> tf.keras.Model:
        return Towers()

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        """Each row's own item competes with those of the other rows."""
        logits = tf.matmul(outputs["user"], outputs["item"], transpose_b=True)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(tf.shape(logits)[0]), logits)

    def predictions(self, outputs: Any) -> dict[str, tf.Tensor]:
        score = tf.reduce_sum(outputs["user"] * outputs["item"], axis=1)
        return {"user_vector": outputs["user"], "item_vector": outputs["item"], "score": score}


def data(day: int) -> ig.InputGenerator:
    # Training takes only the clicks. Evaluation ranks all that a user was shown.
    clicks = ig.Filter(lambda features, click: click > 0, modes="train")
    return ig.ArrayInputGenerator(
        impressions(day), transforms=[clicks], batch_size=128, num_epochs=5
    )


if __name__ == "__main__":
    model, folder = Retriever(), sys.argv[1]
    results = ig.train_eval(model, data(0), data(1), model_dir=folder, group_by="user")
    for tower in ("user", "item"):
        ig.export(
            model, model_dir=folder, export_dir=f"{folder}/{tower}", outputs=f"{tower}_vector"
        )
    print(results["eval"])
