"""Examples a second that a real Estimator trains on, on a GPU if there is one.

Each rate is set beside that of a *resident* batch, which never leaves the device.
"""

import functools
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

import input_gen as ig
from benchmarks import baselines, photographs, targets
from benchmarks.click_tables import click_files, click_specs
from benchmarks.data import COUNTS, ID_KEYS, LABEL, PHOTO_SIZES, Data
from benchmarks.measure import alone

HEADER = ("model", "input", "options", "examples/s", "of the resident rate")

_IDS_IN_A_COLUMN = 100_000
_STEPS_TO_WARM_UP = 10
_LEAST_STEPS = 20
_NEVER = 10**9
_RESIDENT = "a resident batch"
_RIVAL = "tf.data by hand"
_OURS = "input-gen"


class _Task(NamedTuple):
    """A model with its data.

    Attributes:
        loss: Of a batch's features and its labels.
        target: The least share of the resident rate on a GPU, and the options that must reach it.
    """

    batch_size: int
    loss: Callable[[Any, tf.Tensor], tf.Tensor]
    ours: Callable[[Data, int], ig.InputGenerator]
    rival: Callable[[Data, int], tf.data.Dataset]
    target: tuple[float, tuple[str, ...]]


def rows(data: Data, seconds: float) -> Iterator[list[str]]:
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    for name, task in _TASKS.items():
        if name == "ResNet-50" and not has_gpu:  # A step would take minutes.
            continue
        for jit in ((), ("jit",)):
            sent_ahead = (*jit, "prefetch_to_device")
            runs = [(_RESIDENT, jit), (_RIVAL, jit), (_OURS, jit), (_OURS, sent_ahead)]
            rates = [alone(_rate, data, name, *run, seconds) for run in runs]
            for (feed, options), rate in zip(runs, rates, strict=True):
                share = rate / rates[0]
                if has_gpu and (feed, options) == (_OURS, task.target[1]):
                    targets.at_least(task.target[0], share, f"{name}, over its resident rate")
                yield [name, feed, ", ".join(options), f"{rate:,.0f}", f"{share:.0%}"]


def _rate(data: Data, name: str, feed: str, options: tuple[str, ...], seconds: float) -> float:
    logging.disable(logging.WARNING)
    api = ig.load_estimator()
    task = _TASKS[name]
    rival = functools.partial(task.rival, data, task.batch_size)
    times = []

    def model_fn(features: Any, labels: Any, mode: str) -> Any:
        if feed == _RESIDENT:
            features, labels = tf.nest.map_structure(_resident, (features, labels))
        loss = task.loss(features, labels["label"])
        optimizer = tf.compat.v1.train.GradientDescentOptimizer(1e-9)
        step = optimizer.minimize(loss, tf.compat.v1.train.get_global_step())
        return api.EstimatorSpec(mode, loss=loss, train_op=step)

    class Clock(tf.compat.v1.train.SessionRunHook):
        def after_run(self, context: Any, _: Any) -> None:
            times.append(time.perf_counter())
            steady = times[_STEPS_TO_WARM_UP:]
            if len(steady) > _LEAST_STEPS and steady[-1] - steady[0] > 2 * seconds:
                context.request_stop()

    source = task.ours(data, task.batch_size) if feed == _OURS else lambda: rival()
    flags: dict[str, Any] = dict.fromkeys(options, True)
    with tempfile.TemporaryDirectory() as folder:
        ends: dict[str, Any] = {"max_steps": _NEVER, "save_checkpoints_steps": _NEVER}
        ig.train_eval(model_fn, source, model_dir=folder, hooks=[Clock()], **ends, **flags)
    # By the second half, the batches that were read while the step compiled have been used.
    late = times[(len(times) + _STEPS_TO_WARM_UP) // 2 :]
    return task.batch_size * (len(late) - 1) / (late[-1] - late[0])


def _resident(like: tf.Tensor) -> tf.Tensor:
    """Random values on the device. The step then takes no batch at all."""
    most = {tf.uint8: 256, tf.int64: _IDS_IN_A_COLUMN}[like.dtype]
    values = tf.Variable(lambda: tf.random.uniform(like.shape, 0, most), trainable=False)
    return tf.cast(values, like.dtype)


def _recommender(features: Any, labels: tf.Tensor) -> tf.Tensor:
    ids = tf.stack([features[key] for key in ID_KEYS], axis=1) % _IDS_IN_A_COLUMN
    ids += tf.range(len(ID_KEYS), dtype=tf.int64) * _IDS_IN_A_COLUMN
    table = tf.compat.v1.get_variable("table", (len(ID_KEYS) * _IDS_IN_A_COLUMN, 16))
    vectors = tf.reshape(tf.gather(table, ids), [-1, len(ID_KEYS) * 16])
    counts = tf.cast(tf.stack([features[key] for key in COUNTS], axis=1), tf.float32)
    hidden = tf.concat([vectors, tf.math.log1p(counts)], axis=1)
    for units in (1024, 512, 256):
        hidden = tf.keras.layers.Dense(units, "relu")(hidden)
    logits = tf.keras.layers.Dense(1)(hidden)[:, 0]
    clicks = tf.cast(labels % 2, tf.float32)
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(clicks, logits))


def _resnet(features: Any, labels: tf.Tensor) -> tf.Tensor:
    tf.keras.mixed_precision.set_global_policy("mixed_float16")
    network = tf.keras.applications.ResNet50(weights=None, classifier_activation=None)
    logits = network(tf.cast(features["image"], tf.float16) / 255, training=True)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
        labels % 1000, tf.cast(logits, tf.float32)
    )
    return tf.reduce_mean(losses)


def _clicks(data: Data, batch_size: int) -> ig.InputGenerator:
    files = click_files(data, "parquet", int_ids=True)
    specs = click_specs(int_ids=True)
    return ig.TableInputGenerator(
        files, feature_spec=specs, label_spec=LABEL, batch_size=batch_size
    )


def _clicks_by_hand(data: Data, batch_size: int) -> tf.data.Dataset:
    files = click_files(data, "records", int_ids=True)
    return baselines.clicks(files, batch_size, baselines.INT_ID, wide=True)


def _crops(data: Data, batch_size: int) -> ig.InputGenerator:
    specs = {"image": photographs.spec("uint8")}
    return ig.FilePatternInputGenerator(
        data.records("jpeg"), feature_spec=specs, label_spec=LABEL, batch_size=batch_size
    )


def _crops_by_hand(data: Data, batch_size: int) -> tf.data.Dataset:
    side = photographs.side_of_a_crop(*PHOTO_SIZES["jpeg"])
    return photographs.fused(data.records("jpeg"), side, "uint8", batch_size)


_TASKS = {
    "a small recommender": _Task(
        8192, _recommender, _clicks, _clicks_by_hand, (0.75, ("prefetch_to_device",))
    ),
    "ResNet-50": _Task(256, _resnet, _crops, _crops_by_hand, (0.95, ("jit", "prefetch_to_device"))),
}
