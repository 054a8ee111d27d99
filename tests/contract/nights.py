"""Days of a shop's table, and a model that trains on them in a moment."""

import logging

import numpy as np
import pandas as pd
import tensorflow as tf

import input_gen as ig


def day(number, rows=1500, **changes):
    """`changes` are columns, or functions of the table that give one. `None` drops a column."""
    random = np.random.default_rng(number)
    price = random.lognormal(3, 1, rows).round(2)
    table = pd.DataFrame(
        {
            "order": np.arange(rows) + number * rows,
            "placed": np.datetime64("2026-03-01T00:00:00") + number * 86_400 + np.arange(rows) * 7,
            "price": price,
            "items": random.poisson(2, rows),
            "coupon": np.where(random.random(rows) < 0.7, None, "SPRING"),
            "zip": [f"{x:05d}" for x in random.integers(1, 200, rows) * 100],
            "bought": np.where(random.random(rows) < price / (price + 20), "yes", "no"),
        }
    )
    dropped = [name for name, change in changes.items() if change is None]
    return table.assign(**changes).drop(columns=dropped)


def saved(table, path, **options):
    """A generator of one epoch of the table, as a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)
    return reading(path, **options)


def reading(path, **options):
    options = {"label_keys": "bought", "num_epochs": 1, "batch_size": 500} | options
    return ig.TableInputGenerator(path, **options)


class Spy:
    """A `model_fn` with one weight, which notes the tensors and the labels that it gets."""

    def __init__(self):
        self.dtypes, self.labels = {}, []

    def __call__(self, features, labels, mode):
        self.dtypes = {key: x.dtype.name for key, x in features.items()}
        weight = tf.compat.v1.get_variable("weight", initializer=1.0)
        if labels is None:
            rows = tf.shape(tf.nest.flatten(features)[0])[:1]
            return tf.estimator.EstimatorSpec(mode, {"score": tf.fill(rows, weight)})
        noted = tf.numpy_function(self._note, tf.nest.flatten(labels)[:1], tf.float32)
        loss = tf.square(weight + tf.reshape(noted, []))
        step = tf.compat.v1.train.get_global_step()
        train_op = tf.compat.v1.train.GradientDescentOptimizer(0.01).minimize(loss, step)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    def _note(self, labels):
        self.labels += labels.ravel().tolist()
        return np.float32(0)


def train(folder, data, held_out=None, **options):
    ig.train_eval(spy := Spy(), data, held_out, model_dir=folder, **options)
    return spy


def warnings_in(caplog):
    found = [
        x.getMessage()
        for x in caplog.records
        if x.levelno >= logging.WARNING and x.name == "input_gen"
    ]
    caplog.clear()
    return [text for text in found if "are inferred" not in text]


def files_in(folder):
    return {str(x): x.read_bytes() for x in folder.rglob("*") if x.is_file()}
