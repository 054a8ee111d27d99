import pytest
import tensorflow as tf

import input_gen as ig
import input_gen_models as models
from input_gen.testing import check_model
from tests.training import toy

TABLE = {"size": ig.FeatureSpec((2,), "float64"), "shop": {"town": ig.FeatureSpec((), "string")}}
PRICE = ig.FeatureSpec((), "float32")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        models.MLPClassifier(batch_norm=True, dropout=0.1),
        models.ConvClassifier(filters=(4,), flip=True, max_shift=2),
        models.MLPRegressor(feature_spec={"size": TABLE["size"], "n": PRICE}, label_spec=PRICE),
        models.CannedDNNClassifier(),
        models.CannedLinearClassifier(feature_spec=TABLE),
        models.CannedDNNRegressor(feature_spec=TABLE, label_spec=PRICE),
        models.CannedLinearRegressor(feature_spec=TABLE, label_spec=PRICE),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_ready_made_models(model):
    check_model(model)


class NotANumber(toy.Line):
    def loss(self, outputs, labels):
        return super().loss(outputs, labels) + (0.0 if labels.shape[0] else float("nan"))


class Frozen(toy.Line):
    def loss(self, outputs, labels):
        return 0 * outputs[:, 0]


class LooksAtTheBatch(toy.Line):
    def metrics(self, outputs, labels):
        return {"lead": tf.reduce_max(labels) - labels}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NotANumber, "loss is nan"),
        (Frozen, "changes no weight"),
        (LooksAtTheBatch, "'lead' is .* in one batch"),
    ],
)
def test_each_check_can_fail(model, message):
    with pytest.raises(AssertionError, match=message):
        check_model(model())
