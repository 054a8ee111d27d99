"""In the style of 2019: `tf.app.run`, private imports, a canned head and a `BestExporter`."""

import json
import os

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.estimator import model_fn as model_fn_lib
from tensorflow.python.estimator.canned import head as head_lib
from tensorflow.python.estimator.exporter import BestExporter

tf.disable_v2_behavior()
tf.flags.DEFINE_string("model_dir", None, "Where it all goes.")
tf.flags.DEFINE_integer("steps", 1, "How long to train.")
FLAGS = tf.flags.FLAGS

POINTS = np.random.RandomState(0).randn(200, 2).astype(np.float32)
SIDES = (POINTS.sum(axis=1) > 0).astype(np.int32)
COLUMNS = [tf.feature_column.numeric_column("point", 2)]


def model_fn(features, labels, mode):
    with tf.variable_scope("tower"):
        hidden = tf.layers.dense(tf.feature_column.input_layer(features, COLUMNS), 8, tf.nn.relu)
        logits = tf.layers.dense(hidden, 1)
    tf.summary.histogram("logits", logits)
    head = head_lib._binary_logistic_head_with_sigmoid_cross_entropy_loss()
    spec = head.create_estimator_spec(features, mode, logits, labels, tf.train.AdamOptimizer(0.05))
    assert isinstance(spec, model_fn_lib.EstimatorSpec)
    return spec


def main(argv):
    config = tf.estimator.RunConfig(FLAGS.model_dir, 1, save_checkpoints_steps=20)
    feed = tf.estimator.inputs.numpy_input_fn
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(
        tf.feature_column.make_parse_example_spec(COLUMNS)
    )
    results, _ = tf.estimator.train_and_evaluate(
        tf.estimator.Estimator(model_fn, config=config),
        tf.estimator.TrainSpec(feed({"point": POINTS}, SIDES, 32, None, True), FLAGS.steps),
        tf.estimator.EvalSpec(
            feed({"point": POINTS}, SIDES, shuffle=False),
            exporters=BestExporter("best", receiver),
            throttle_secs=0,
        ),
    )
    exports = os.listdir(os.path.join(FLAGS.model_dir, "export", "best"))
    facts = {"auc": float(results["auc"]), "step": int(results["global_step"])}
    print(json.dumps({**facts, "exports": len(exports), "rest": argv[1:]}))
    return 7


if __name__ == "__main__":
    tf.app.run()
