import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import batches, example, write

SPECS = {
    "price": ig.FeatureSpec((), "float32", default=7, keep_null=True),
    "count": ig.FeatureSpec((), "int64", default=0, keep_null=True),
    "word": ig.FeatureSpec((), "string", default="", keep_null=True),
    "tags": ig.FeatureSpec((None,), "int64", default=(), keep_null=True),
    "pair": ig.FeatureSpec((2,), "float32", default=0, keep_null=True),
}
# The last row holds the defaults as values of its own.
ROWS = [
    {"price": 1.5, "count": 3, "word": "a", "tags": [1, 2], "pair": [1.0, 2.0]},
    {"other": 1},
    {"price": 7.0, "count": 0, "word": "b", "tags": [], "pair": [0.0, 0.0]},
]


def table():
    return pa.table({key: [row.get(key) for row in ROWS] for key in (*SPECS, "other")})


def serialized(row):
    own = {k: x.encode() if k == "word" else x for k, x in row.items() if x != []}
    record = tf.train.Example.FromString(example(**own))
    if row.get("tags") == []:
        record.features.feature["tags"].int64_list.SetInParent()
    return record.SerializeToString()


def of_records(folder, **options):
    write(folder / "part", map(serialized, ROWS))
    return ig.FilePatternInputGenerator(folder / "part", **options)


def of_parquet(folder, **options):
    pq.write_table(table(), folder / "part.parquet")
    return ig.TableInputGenerator(folder / "part.parquet", **options)


def of_csv(folder, **options):
    pd.DataFrame(ROWS).to_csv(folder / "part.csv", index=False)
    return ig.TableInputGenerator(folder / "part.csv", **options)


BACKENDS = {
    "records": of_records,
    "parquet": of_parquet,
    "csv": of_csv,
    "pandas": lambda _, **x: ig.ArrayInputGenerator(table().to_pandas(), **x),
    "python": lambda _, **x: ig.GeneratorInputGenerator(lambda: iter(ROWS), **x),
    "map": lambda at, **x: of_records(at) and ig.DatasetMapInputGenerator({"a": at / "part"}, **x),
    "mixture": lambda at, **x: ig.MixtureInputGenerator({"a": of_parquet(at)}, **x),
    "cache": lambda at, **x: of_parquet(at, cache=True, **x),
    "Map": lambda at, **x: of_records(at, transforms=[ig.Map(lambda x, y: (x, y))], **x),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_mark_is_true_where_the_default_was_filled_in(tmp_path, backend):
    (batch,) = batches(BACKENDS[backend](tmp_path, feature_spec=SPECS))
    assert batch["price"].tolist() == [1.5, 7, 7] and batch["count"].tolist() == [3, 0, 0]
    for key in SPECS:
        assert batch[f"{key}_is_null"].tolist() == [False, True, False], key


def test_a_spec_without_a_default_has_no_null_to_keep():
    with pytest.raises(ig.SpecError, match="needs a default"):
        ig.FeatureSpec((), "float32", keep_null=True)


def test_an_export_marks_nulls_in_records_and_in_tensors(tmp_path):
    def model_fn(features, labels, mode):
        step = tf.compat.v1.train.get_global_step().assign_add(1)
        return tf.estimator.EstimatorSpec(mode, features, tf.constant(0.0), step)

    specs = {key: SPECS[key] for key in ("price", "count")}
    ig.train_eval(
        model_fn, of_records(tmp_path, feature_spec=specs), model_dir=tmp_path / "run", max_steps=1
    )
    ig.export(model_fn, model_dir=tmp_path / "run", export_dir=tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    tensors = {"price": tf.constant([1.5, np.nan, 7]), "count": tf.constant([3, 9, 0], tf.int64)}
    marks = {f"{key}_is_null": tf.constant([False, True, False]) for key in specs}
    for name, inputs, counts in [
        ("serving_default", {"examples": tf.constant([*map(serialized, ROWS)])}, [3, 0, 0]),
        ("tensors", tensors, [3, 9, 0]),
        ("tensors_with_nulls", tensors | marks, [3, 0, 0]),
    ]:
        found = {k: x.numpy().tolist() for k, x in served.signatures[name](**inputs).items()}
        assert (found["price"], found["price_is_null"]) == ([1.5, 7, 7], [False, True, False])
        assert (found["count"], found["count_is_null"]) == (
            counts,
            [False, name != "tensors", False],
        )
