"""An estimator program as it was written for TensorFlow 2.15, with one call added."""

import importlib
import pathlib
import sys
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as tf1

import input_gen as ig

ig.load_estimator()

from tensorflow.keras import layers  # noqa: E402


def model_fn(features: Any, labels: Any, mode: str) -> Any:
    hidden = layers.Dense(8, activation="relu")(features["x"])
    logits = tf1.layers.dense(hidden, 2)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"logits": logits})
    loss = tf1.losses.sparse_softmax_cross_entropy(labels, logits)
    train_op = tf1.train.AdamOptimizer(0.05).minimize(loss, tf1.train.get_global_step())
    metrics = {"accuracy": tf1.metrics.accuracy(labels, tf.argmax(logits, 1))}
    return tf1.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, eval_metric_ops=metrics)


with tempfile.TemporaryDirectory() as folder:
    points = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    ig.write_records({"x": points, "y": (points[:, 0] > 0).astype(np.int64)}, f"{folder}/data/a")
    data = ig.FilePatternInputGenerator(f"{folder}/data", label_keys="y")
    pathlib.Path(folder, "t.csv").write_text("a,b\n1,x\n2,y\n")
    table = next(iter(ig.TableInputGenerator(f"{folder}/t.csv").create_dataset("predict")))
    if table["a"].numpy().tolist() != [1, 2]:
        sys.exit(f"The table gives {table}.")
    doubled = [ig.PyMap(lambda features, labels: {"a": 2 * features["a"]})]
    in_workers = ig.TableInputGenerator(f"{folder}/t.csv", transforms=doubled, workers=1)
    if next(iter(in_workers.create_dataset("predict")))["a"].numpy().tolist() != [2, 4]:
        sys.exit("A worker process gives wrong values.")
    importlib.import_module("tensorflow_metadata.proto.v0.schema_pb2")  # It must suit protobuf.
    columns = [tf.feature_column.numeric_column("x", 2)]
    serving = tf.estimator.export.build_parsing_serving_input_receiver_fn(
        tf.feature_column.make_parse_example_spec(columns)
    )
    mirrored = tf.estimator.RunConfig(train_distribute=tf.distribute.MirroredStrategy(["CPU:0"]))
    for estimator in (
        tf.estimator.Estimator(model_fn, f"{folder}/own"),
        tf.estimator.Estimator(model_fn, f"{folder}/mirrored", mirrored),
        tf.estimator.LinearClassifier(columns, f"{folder}/canned"),
    ):
        estimator.train(data.create_dataset_input_fn("train"), max_steps=100)
        accuracy = estimator.evaluate(data.create_dataset_input_fn("eval"))["accuracy"]
        if accuracy < 0.9:
            sys.exit(f"The accuracy is only {accuracy}.")
    estimator.export_saved_model(f"{folder}/export", serving)
print(f"passed: TensorFlow {tf.__version__}, Python {sys.version.split()[0]}")
