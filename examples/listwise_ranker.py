"""Ranks the items of each query together, with a softmax over its list."""

import sys
from typing import Any

import tensorflow as tf
from shop_logs import impressions

import input_gen as ig
from input_gen_models import IdEmbedding


class Network(tf.keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.users = IdEmbedding(16, max_ids=1000, name="users")
        self.items = IdEmbedding(16, max_ids=1000, name="items")

    def call(self, features: Any) -> Any:
        users = self.users(features["user"])[:, None]
        scores = tf.reduce_sum(users * self.items(features["item"]), axis=2)
        is_real = tf.sequence_mask(features["item_shape"][:, 0], tf.shape(scores)[1])
        return tf.where(is_real, scores, -1e9)


class ListRanker(ig.Model):
    feature_spec = {
        "user": ig.FeatureSpec((), "string"),
        "item": ig.FeatureSpec((None,), "int64", keep_shape=True),
    }
    label_spec = ig.FeatureSpec((None,), "float32", name="click")

    def network(self) -> tf.keras.Model:
        return Network()

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        return -tf.reduce_sum(labels * tf.nn.log_softmax(outputs), axis=1)

    def predictions(self, outputs: Any) -> dict[str, tf.Tensor]:
        return {"score": outputs}


def data(day: int) -> ig.InputGenerator:
    lists = ig.Group("query", context=["user"])
    return ig.ArrayInputGenerator(impressions(day), transforms=[lists], batch_size=64, num_epochs=5)


if __name__ == "__main__":
    model, folder = ListRanker(), sys.argv[1]
    results = ig.train_eval(model, data(0), data(1), model_dir=folder, group_by="query")
    ig.export(model, data(0), model_dir=folder, export_dir=f"{folder}/export")
    print(results["eval"])
