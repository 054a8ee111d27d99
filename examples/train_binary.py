"""Your own absl training binary, with your own model and generator.

python examples/train_binary.py --csv='points-*.csv' --model_dir=runs/points
"""

from typing import Any

import gin
import tensorflow as tf
from absl import app, flags
from csv_generator import CsvInputGenerator

import input_gen as ig

MODEL_DIR = flags.DEFINE_string("model_dir", None, "The run's folder.", required=True)
CSV = flags.DEFINE_string("csv", None, "CSV files with the columns x, y and side.", required=True)
GIN_PARAMS = flags.DEFINE_multi_string("gin_param", [], "A gin binding.")


@gin.configurable
class SideOfLine(ig.Model):
    """Tells on which side of a line a point lies."""

    feature_spec = {"x": ig.FeatureSpec((), "float32"), "y": ig.FeatureSpec((), "float32")}
    label_spec = ig.FeatureSpec((), "float32", name="side")

    def preprocess(self, features: Any, labels: Any, mode: str, seed: tf.Tensor) -> Any:
        point = tf.stack([features["x"], features["y"]], axis=1)
        if mode == "train":
            point += tf.random.stateless_normal(tf.shape(point), seed, stddev=0.01)
        return {"point": point}, labels

    def network(self) -> Any:
        return tf.keras.layers.Dense(1)

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, outputs[:, 0])

    def metrics(self, outputs: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"accuracy": tf.equal(outputs[:, 0] > 0, labels > 0)}


def main(_: list[str]) -> None:
    gin.parse_config(
        ["train_eval.max_steps = 300", "Model.learning_rate = 0.05", *GIN_PARAMS.value]
    )
    points = CsvInputGenerator(CSV.value)
    print(ig.train_eval(SideOfLine(), points, points, model_dir=MODEL_DIR.value))


if __name__ == "__main__":
    app.run(main)
