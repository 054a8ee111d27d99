"""A network in the style of 2017: `arg_scope`, queues and `slim.learning`. Arguments: DIR STEPS"""

import json
import sys

import numpy as np
import tensorflow as tf
import tensorflow.contrib.slim as slim
from tensorflow.contrib.slim.nets import resnet_v2
from tensorflow.python import pywrap_tensorflow

folder, steps = sys.argv[1], int(sys.argv[2])
classes = np.arange(64) % 2
images = np.random.RandomState(0).rand(64, 8, 8, 1).astype(np.float32)
images[classes == 1, :, 4:] += 1


def network(x, is_training):
    norm = {"is_training": is_training, "decay": 0.5}
    options = {"normalizer_fn": slim.batch_norm, "normalizer_params": norm}
    with slim.arg_scope([slim.conv2d], weights_regularizer=slim.l2_regularizer(1e-4), **options):
        x = slim.repeat(x, 2, slim.conv2d, 4, [3, 3], scope="stem")
        x = slim.separable_conv2d(slim.max_pool2d(x, 2), 4, 3, 1)
    with slim.arg_scope(resnet_v2.resnet_arg_scope(batch_norm_decay=0.5)):
        blocks = [resnet_v2.resnet_v2_block("block1", 1, 1, 1)]
        x, _ = resnet_v2.resnet_v2(x, blocks, None, is_training, False, include_root_block=False)
    x = slim.dropout(slim.flatten(x), 0.9, is_training=is_training)
    return slim.stack(x, slim.fully_connected, [8, 2], activation_fn=None, scope="head")


if steps:
    with tf.Graph().as_default():
        tf.set_random_seed(1)
        x, y = tf.train.batch(tf.train.slice_input_producer([images, classes], seed=1), 16)
        tf.losses.sparse_softmax_cross_entropy(y, network(x, True))
        step = slim.learning.create_train_op(
            tf.losses.get_total_loss(), tf.train.AdamOptimizer(0.01)
        )
        slim.learning.train(step, folder, number_of_steps=steps)

checkpoint, logits = tf.train.latest_checkpoint(folder), network(tf.constant(images), False)
accuracy, update = slim.metrics.streaming_accuracy(tf.argmax(logits, 1), tf.constant(classes))
with tf.Session() as session:
    slim.assign_from_checkpoint_fn(checkpoint, slim.get_model_variables())(session)
    session.run(tf.local_variables_initializer())
    found = {"accuracy": float(session.run(update)), "logits": logits.eval()[:4].tolist()}
shapes = pywrap_tensorflow.NewCheckpointReader(checkpoint).get_variable_to_shape_map()
print(json.dumps(dict(found, variables=sorted(shapes))))
