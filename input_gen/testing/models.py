"""`check_model`: trains, evaluates and predicts on random data made from a model's specs."""

import functools
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from input_gen.formats.synthetic.generator import RandomInputGenerator
from input_gen.lazy import tf
from input_gen.modes import EVAL, TRAIN
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.schema import FEATURES, LABELS, flatten_pair, unflatten_pair
from input_gen.specs.structure import Path
from input_gen.specs.values import as_pair
from input_gen.training.estimator import load_estimator
from input_gen.training.model import Model
from input_gen.training.predict import predict
from input_gen.training.train_eval import train_eval
from input_gen.transforms.map import Map

_EXAMPLES = 11
_STEPS = 3
_ODD_BATCH = 23  # Hardly a layer has this width.
_PRODUCTS = {
    "MatMul": 2,
    "BatchMatMulV2": 2,
    "Einsum": 2,
    "Mul": 3,
    "Sub": 3,
    "SquaredDifference": 3,
}
"""The ops that compare vectors, each with the axes that its result then has at least."""


def check_model(model: Model) -> None:
    """Tests a `Model` by training, evaluating and predicting briefly on random data.

    Args:
        model: The model to test. It must have its own specs, from which the data is generated.

    Raises:
        AssertionError: If the loss is not finite, training changes no weight, a metric depends on
            how the examples are batched, or there is not one prediction for each example. A model
            with in-batch negatives multiplies each example's vector with every other's. Its
            metrics may depend on the batch, but not on its padding.
    """

    def data(batch_size: int, remainder: str = "keep") -> RandomInputGenerator:
        return RandomInputGenerator(
            size=_EXAMPLES, batch_size=batch_size, remainder=remainder, transforms=steps
        )

    specs = flatten_pair(model.feature_spec, model.label_spec).items()
    lists = {path: x for path, x in specs if example_shape(x)[:1] == (None,)}
    steps = []
    if {path[0] for path in lists} == {FEATURES, LABELS}:
        steps.append(Map(functools.partial(_of_one_length, lists)))

    with tempfile.TemporaryDirectory() as folder:
        size = 4 if _has_in_batch_negatives(model, data(_ODD_BATCH)) else _EXAMPLES
        batchings = {"plain": data(size), "padded": data(4, "pad")}
        results = train_eval(
            model, data(4), batchings, model_dir=folder, max_steps=_STEPS, device="cpu"
        )
        first, last = (tf.train.load_checkpoint(f"{folder}/model.ckpt-{n}") for n in (0, _STEPS))
        predictions = list(predict(model, data(4), model_dir=folder))
        # An optimizer's own slots and counters move even if no weight does.
        names = first.get_variable_to_shape_map()
        weights = [
            name for name, shape in names.items() if shape and name.rpartition("/")[0] not in names
        ]
        has_learnt = any(
            np.any(first.get_tensor(name) != last.get_tensor(name)) for name in weights
        )

    whole = results["plain"]
    padded = results["padded"]
    if not np.isfinite(whole["loss"]):
        raise AssertionError(f"The loss is {whole['loss']}.")
    if not has_learnt:
        raise AssertionError("Training changes no weight.")
    plain = "one batch" if size == _EXAMPLES else "batches without padding"
    for name, value in whole.items():
        if not np.allclose(value, padded[name], rtol=1e-3, atol=1e-5, equal_nan=True):
            raise AssertionError(
                f"{name!r} is {value} in {plain} and {padded[name]} in several padded ones. Each "
                "example's value must depend on that example alone."
            )
    if len(predictions) != _EXAMPLES:
        raise AssertionError(f"{_EXAMPLES} examples give {len(predictions)} predictions.")


def _of_one_length(lists: Mapping[Path, FeatureSpec], features: Any, labels: Any) -> Any:
    """A model that has lists as labels may need a label for each item."""
    leaves = flatten_pair(features, labels)
    most = min((spec.max_shape or [None])[0] or tf.int32.max for spec in lists.values())
    length = tf.minimum(tf.shape(leaves[min(lists)])[0], most)
    for path in lists.keys() & leaves.keys():
        leaves[path] = tf.gather(leaves[path], tf.range(length) % tf.shape(leaves[path])[0])
    return unflatten_pair(leaves)


def _has_in_batch_negatives(model: Model, data: RandomInputGenerator) -> bool:
    """A loss that broadcasts by mistake also pairs all examples, but only their single numbers."""
    load_estimator()
    with tf.Graph().as_default() as graph:
        batches = data.for_model(model).create_dataset(TRAIN)
        features, labels = as_pair(
            tf.compat.v1.data.make_initializable_iterator(batches).get_next()
        )
        model.model_fn(features, labels, EVAL)
    products = (op for op in graph.get_operations() if op.type in _PRODUCTS)
    shapes = ((op.type, op.outputs[0].shape) for op in products)
    return any(
        (shape.rank or 0) >= _PRODUCTS[kind] and shape.as_list().count(_ODD_BATCH) > 1
        for kind, shape in shapes
    )
