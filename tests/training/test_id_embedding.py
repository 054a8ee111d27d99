import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen_models import IdEmbedding
from tests.helpers import finish
from tests.training.test_cluster import start


class Recall(ig.Model):
    """Learns a number for each id by heart."""

    label_spec = ig.FeatureSpec((), "float32")

    def __init__(self, max_ids=4000, dim=1, **options):
        super().__init__(**options)
        self.max_ids, self.dim = max_ids, dim

    def network(self):
        return IdEmbedding(self.dim, self.max_ids, learning_rate=0.5, name="ids")

    def loss(self, outputs, labels):
        return tf.square(outputs[:, 0] - labels)


def target(ids):
    return (np.asarray(ids) % 7 / 7 + 0.1).astype(np.float32)


def day(ids, epochs=20):
    return ig.ArrayInputGenerator({"id": ids}, target(ids), batch_size=500, num_epochs=epochs)


def recalled(model, folder, ids, dtype="int64"):
    data = ig.ArrayInputGenerator(
        {"id": ids}, feature_spec={"id": ig.FeatureSpec((), dtype)}, batch_size=1000
    )
    return np.array([each["outputs"][0] for each in ig.predict(model, data, model_dir=folder)])


@pytest.mark.slow
def test_each_id_gets_a_row_on_any_day_and_keeps_it_as_the_table_grows(tmp_path):
    old, new = np.arange(2000) * 2**40 - 5, np.arange(1, 6001)
    ig.train_eval(Recall(2000, ema_decay=0.9, clip_norm=1), day(old), model_dir=tmp_path)
    before = recalled(Recall(2000), tmp_path, old)
    np.testing.assert_allclose(before, target(old), atol=0.02)
    assert not recalled(Recall(2000), tmp_path, new).any()

    ig.train_eval(larger := Recall(8000), day(new), model_dir=tmp_path)
    np.testing.assert_allclose(recalled(larger, tmp_path, new), target(new), atol=0.02)
    np.testing.assert_array_equal(recalled(larger, tmp_path, list(map(str, old)), "string"), before)
    ig.export(Recall(16_000), model_dir=tmp_path, export_dir=tmp_path / "export")
    exported = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_array_equal(
        exported.signatures["tensors"](id=tf.constant(old))["outputs"][:, 0], before
    )
    for other in (Recall(2000), Recall(8000, dim=2)):
        with pytest.raises(ValueError, match="vectors of 1 numbers for 8,192 ids"):
            ig.train_eval(other, day(new + 1), model_dir=tmp_path)


class Shared(Recall):
    def network(self):
        class Network(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.ids, self.last = IdEmbedding(4, 300, name="ids"), tf.keras.layers.Dense(1)

            def call(self, features):
                history = tf.reduce_sum(self.ids(features["history"]), axis=1)
                return self.last(self.ids(features["id"]) + history)

        return Network()


@pytest.mark.slow
def test_a_shared_layer_resumes_to_the_same_weights(tmp_path):
    random = np.random.default_rng(0)
    rows = {"id": random.integers(500, size=400), "history": random.integers(500, size=(400, 9))}
    specs = {
        "id": ig.FeatureSpec((), "int64"),
        "history": ig.FeatureSpec((None,), "int64", layout="sparse"),
    }
    data = ig.ArrayInputGenerator(rows, target(rows["id"]), feature_spec=specs, batch_size=50)
    for folder, steps in (("whole", 9), ("broken", 2), ("broken", 9)):
        ig.train_eval(
            Shared(ema_decay=0.5), data, data, model_dir=tmp_path / folder, max_steps=steps
        )
    whole, broken = (tf.train.load_checkpoint(tmp_path / x) for x in ("whole", "broken"))
    names = whole.get_variable_to_shape_map()
    assert sorted(name for name in names if "ids" in name) == [
        "network/ids/owners",
        "network/ids/table",
    ]
    for name in names:
        np.testing.assert_array_equal(whole.get_tensor(name), broken.get_tensor(name))


TASK = """if 1:
    import sys, numpy as np, input_gen as ig
    from tests.training.test_id_embedding import Recall, day
    ig.train_eval(Recall(), day(np.arange(2000), None), model_dir=sys.argv[1], max_steps=120)
"""


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [{"worker": 2}, {"chief": 1, "worker": 1, "ps": 1}])
def test_it_learns_in_a_cluster(tmp_path, fork, jobs):
    finish(*start(fork, jobs, tmp_path / "run", task=TASK))
    ids = np.arange(2000)
    np.testing.assert_allclose(recalled(Recall(), tmp_path / "run", ids), target(ids), atol=0.1)


def test_floats_are_no_ids():
    with pytest.raises(ig.SpecError, match="integers or strings, not float32"):
        IdEmbedding(2, 10)(tf.zeros([3]))
