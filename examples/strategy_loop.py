"""Trains under a `tf.distribute` strategy, which is the way to current TPUs, and resumes exactly.

Two logical CPUs stand in for the cores here. On a TPU, make a `TPUStrategy` instead.

    python examples/strategy_loop.py FOLDER STEPS
"""

import sys

import numpy as np
import tensorflow as tf

import input_gen as ig

folder, steps = sys.argv[1], int(sys.argv[2])
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

points = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
targets = points @ np.array([1, -2, 3], np.float32)
data = ig.ArrayInputGenerator({"x": points}, targets, batch_size=16)

with strategy.scope():
    weights = tf.Variable(tf.zeros(3))
step = tf.Variable(0)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights, step=step), folder, 1)
manager.restore_or_initialize()


def dataset_fn(context: tf.distribute.InputContext) -> tf.data.Dataset:
    """One host's share, in batches for one replica. A step takes one for each of its replicas."""
    hosts = context.num_input_pipelines
    return data.create_dataset(
        "train",
        {"batch_size": context.get_per_replica_batch_size(data.batch_size)},
        shard=ig.Shard(context.input_pipeline_id, hosts),
        start_step=int(step) * context.num_replicas_in_sync // hosts,
    )


def gradient(features: dict[str, tf.Tensor], labels: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        losses = tf.square(tf.linalg.matvec(features["x"], weights) - labels)
        loss = tf.nn.compute_average_loss(losses, global_batch_size=data.batch_size)
    return tape.gradient(loss, weights)


@tf.function
def train_step(batches: tf.distribute.DistributedIterator) -> None:
    weights.assign_sub(0.1 * strategy.reduce("SUM", strategy.run(gradient, next(batches)), None))


batches = iter(strategy.distribute_datasets_from_function(dataset_fn))
while step < steps:
    train_step(batches)
    step.assign_add(1)
manager.save()
print(weights.numpy().tolist())
