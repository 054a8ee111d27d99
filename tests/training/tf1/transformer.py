"""A classifier in the style of 2018: flags, records, `contrib.tpu` and `contrib.layers`."""

import json
import os

import numpy as np
import tensorflow as tf

flags = tf.flags
flags.DEFINE_string("output_dir", None, "")
flags.DEFINE_integer("steps", 0, "")
flags.DEFINE_string("hparams", "", "")
FLAGS = flags.FLAGS
LENGTH = 6


def write_examples(path):
    with tf.python_io.TFRecordWriter(path) as writer:
        for ids in np.random.RandomState(0).randint(0, 10, (256, LENGTH)):
            example = tf.train.Example()
            example.features.feature["ids"].int64_list.value.extend(ids)
            example.features.feature["label"].int64_list.value.append(np.int(7 in ids))
            writer.write(example.SerializeToString())


def input_fn_builder(path, is_training):
    spec = {
        "ids": tf.FixedLenFeature([LENGTH], tf.int64),
        "label": tf.FixedLenFeature([], tf.int64),
    }

    def input_fn(params):
        files = tf.data.Dataset.from_tensor_slices([path])
        data = files.apply(tf.contrib.data.parallel_interleave(tf.data.TFRecordDataset, 1))
        if is_training:
            data = data.apply(tf.contrib.data.shuffle_and_repeat(100, seed=1))
        parse = lambda record: tf.parse_single_example(record, spec)  # noqa: E731
        return data.apply(tf.contrib.data.map_and_batch(parse, params["batch_size"]))

    return input_fn


def model_fn_builder(hparams):
    def model_fn(features, labels, mode, params):
        with tf.variable_scope("encoder"):
            x = tf.contrib.layers.embed_sequence(tf.to_int32(features["ids"]), 10, hparams.width)
            width = x.shape[-1].value
            for _ in range(hparams.layers):
                with tf.variable_scope(None, "block"):
                    query, key, value = (tf.layers.dense(x, width) for _ in range(3))
                    weights = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / width**0.5)
                    x = tf.contrib.layers.layer_norm(
                        x + tf.matmul(weights, value), begin_norm_axis=-1, begin_params_axis=-1
                    )
        logits = tf.contrib.layers.fully_connected(tf.reduce_max(x, 1), 2, activation_fn=None)
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.contrib.tpu.TPUEstimatorSpec(mode, predictions={"logits": logits})
        loss = tf.losses.sparse_softmax_cross_entropy(features["label"], logits)
        if mode == tf.estimator.ModeKeys.EVAL:
            metric_fn = lambda *both: {"accuracy": tf.metrics.accuracy(*both)}  # noqa: E731
            tensors = [features["label"], tf.argmax(logits, 1)]
            return tf.contrib.tpu.TPUEstimatorSpec(
                mode, loss=loss, eval_metrics=(metric_fn, tensors)
            )
        optimizer = tf.contrib.opt.AdamWOptimizer(1e-4, hparams.rate)
        step = optimizer.minimize(loss, tf.train.get_or_create_global_step())
        return tf.contrib.tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step)

    return model_fn


def main(_):
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.gfile.MakeDirs(FLAGS.output_dir)
    path = os.path.join(FLAGS.output_dir, "examples.tf_record")
    write_examples(path)
    hparams = tf.contrib.training.HParams(width=8, layers=1, rate=0.02).parse(FLAGS.hparams)
    per_host = tf.contrib.tpu.InputPipelineConfig.PER_HOST_V2
    config = tf.contrib.tpu.RunConfig(
        model_dir=FLAGS.output_dir,
        tf_random_seed=1,
        tpu_config=tf.contrib.tpu.TPUConfig(10, per_host_input_for_training=per_host),
    )
    estimator = tf.contrib.tpu.TPUEstimator(
        model_fn_builder(hparams),
        config=config,
        use_tpu=False,
        train_batch_size=32,
        eval_batch_size=32,
        export_to_tpu=False,
    )
    if FLAGS.steps:
        estimator.train(input_fn_builder(path, True), steps=FLAGS.steps)
    found = {k: float(x) for k, x in estimator.evaluate(input_fn_builder(path, False)).items()}
    ids = {"ids": tf.placeholder(tf.int64, [None, LENGTH])}
    serving = tf.estimator.export.build_raw_serving_input_receiver_fn(ids)
    export = estimator.export_savedmodel(os.path.join(FLAGS.output_dir, "export"), serving)
    predictors = [
        tf.contrib.predictor.from_saved_model(export),
        tf.contrib.predictor.from_estimator(estimator, serving),
    ]
    found["logits"] = [x({"ids": [[1, 2, 7, 4, 5, 6]]})["logits"].tolist() for x in predictors]
    found["variables"] = sorted(estimator.get_variable_names())
    print(json.dumps(found))


if __name__ == "__main__":
    tf.app.run()
