"""Trains, evaluates and predicts with each estimator of the published package `deepctr`."""

import json
import sys
from unittest import mock

import numpy as np
import pandas as pd
import tensorflow as tf

# Importing it starts a thread that asks PyPI for the newest version.
with mock.patch("threading.Thread"):
    import deepctr  # noqa: F401
from deepctr.estimator import models
from deepctr.estimator.inputs import input_fn_pandas

ids = np.random.RandomState(0).randint(0, 4, (256, 3))
table = pd.DataFrame(ids, columns=["a", "b", "c"]).assign(label=(ids[:, 0] > 1).astype(int))
linear = [tf.feature_column.categorical_column_with_identity(key, 4) for key in "abc"]
deep = [tf.feature_column.embedding_column(column, 4) for column in linear]
special = {"CCPMEstimator": {"conv_kernel_width": (2, 2), "conv_filters": (2, 2)}}

results = {}
for name in (each for each in dir(models) if each.endswith("Estimator")):
    columns = [deep] if name == "PNNEstimator" else [linear, deep]
    model = getattr(models, name)(
        *columns,
        model_dir=f"{sys.argv[1]}/{name}",
        config=tf.estimator.RunConfig(tf_random_seed=1),
        **special.get(name, {}),
    )
    model.train(input_fn_pandas(table, list("abc"), "label", 64, num_epochs=40))
    found = model.evaluate(input_fn_pandas(table, list("abc"), "label"))
    assert len(list(model.predict(input_fn_pandas(table, list("abc"))))) == len(table)
    results[name] = next(float(x) for key, x in found.items() if key.endswith("AUC"))
print(json.dumps(results))
