"""Predictions for every example of an input, in stored order."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from input_gen.binding import derived, expecting, transform_options, weight_key_of
from input_gen.engine.columns.unbatching import parts_of, split_rows
from input_gen.engine.job import Job
from input_gen.engine.placement import Placement
from input_gen.engine.source import flows_from_now
from input_gen.engine.steps.step import Step
from input_gen.errors import SpecError
from input_gen.generator import InputGenerator
from input_gen.io.storage import PathLike
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.opening import open_input, shapes_requests
from input_gen.order.shares import Shard
from input_gen.specs.hidden import PASSED, without_hidden
from input_gen.specs.schema import Specs
from input_gen.tf.dataset import build
from input_gen.tf.graphs import data_errors
from input_gen.tf.preprocess import Preprocessor, preprocess
from input_gen.tf.row_checks import require_every_row
from input_gen.training import contracts, inputs, run_folder
from input_gen.training.contract.checks import DataChecks, as_checks
from input_gen.training.devices import Estimators, choose_device
from input_gen.training.lists import is_a_list, rows_of, with_group_sizes
from input_gen.training.model_fns import as_named, call_model_fn
from input_gen.training.passthrough import Keys, Passthrough
from input_gen.training.periods.periods import served_folder
from input_gen.transforms.group import Group

_log = logging.getLogger("input_gen")


def predict(
    model: inputs.AnyModel,
    predict_input: InputGenerator,
    *,
    model_dir: PathLike | None = None,
    passthrough: Keys = (),
    params: Mapping[str, Any] | None = None,
    checkpoint: PathLike = "latest",
    checks: DataChecks | None = None,
) -> Iterator[dict[str, Any]]:
    """Runs a trained model on an input, and yields its predictions in the stored order.

    Args:
        model: The `Model`, Estimator or `model_fn` that was trained.
        predict_input: A generator of the examples, which need no labels. It must preprocess them as
            the training generator did.
        model_dir: The model folder; by default an Estimator's own.
        passthrough: Stored features, such as ids, to copy unchanged from the input into each
            result. A null becomes `None`. Give a list of keys, or a dict from keys to the specs to
            read them with.
        params: The `params` to pass to a `model_fn`.
        checkpoint: `"latest"`, `"best"`, or the path of a checkpoint.
        checks: A `DataChecks`, which sets how far the input may differ from the training data.

    Yields:
        A dict of NumPy values for each example. After a `Group`, a model that predicts lists gives
        one for each real row.
    """
    model_dir = served_folder(inputs.folder_of(model, model_dir))
    require_preprocessing(predict_input, model_dir)
    yield from predictions(model, predict_input, model_dir, passthrough, params, checkpoint, checks)


def require_preprocessing(data: inputs.Input, model_dir: str) -> None:
    if not isinstance(data, InputGenerator) or transform_options(data).joins:
        return
    if not shapes_requests(data) and run_folder.had_preprocess_fn(model_dir):
        raise SpecError(
            f"{model_dir} was trained on a generator that has a Join, a Map, a PyMap, a Pack or a "
            "preprocess_fn, but predict_input has none, so the model would get other values. Give "
            "it the same. If these examples need none, say so with "
            "preprocess_fn=lambda x, y: (x, y)."
        )


def predictions(
    model: inputs.AnyModel,
    predict_input: InputGenerator,
    model_dir: str,
    passthrough: Keys,
    params: Mapping[str, Any] | None,
    checkpoint: PathLike,
    checks: DataChecks | None,
    stored: Specs | None = None,
) -> Iterator[dict[str, Any]]:
    """What `predict` yields. `stored` is what the data holds, if it does not describe itself."""
    model = inputs.for_run(model, model_dir)
    model_fn = inputs.model_fn_of(model)
    checkpoint = run_folder.require_checkpoint(model_dir, checkpoint)
    bound = inputs.bind(predict_input, model, "predict_input")
    assert isinstance(bound, InputGenerator)
    specs = _with_optional_weight(bound.feature_spec, weight_key_of(model))
    bound = derived(bound, feature_spec=specs)
    checker = contracts.checker_of(model, model_dir, as_checks(checks))
    bound = expecting(bound, checker.check(bound, PREDICT, reports=True))
    copied = Passthrough(passthrough, bound, stored)
    bound = derived(bound, passed=copied.hidden)
    bound, group = with_group_sizes(bound, PREDICT, copied.keys)
    listed: set[str] = set()
    opened = open_input(bound, PREDICT).checked()
    flows = flows_from_now(opened.source)

    def prepare(features: Any, _: None, seed: tf.Tensor) -> Any:
        own, hidden = without_hidden(features)
        prepared, _ = preprocess(opened.preprocessors, own, None, PREDICT, seed)
        return {"model": require_every_row(own, prepared, PREDICT), **hidden}, None

    def input_fn() -> tf.data.Dataset:
        plain = dataclasses.replace(opened, preprocessors=[Preprocessor(prepare)], remainder="keep")
        return build(Job(plain, Placement(Shard(), bound.batch_size)))

    def predicting(features: Any, mode: str, params: Any, config: Any) -> Any:
        spec = call_model_fn(model_fn, features["model"], None, mode, params, config)
        outputs = as_named(spec.predictions)
        for key in outputs.keys() & set(copied.keys):
            raise SpecError(f"{key!r} cannot be passed through, as a prediction has that name.")
        if group:
            listed.update(key for key, x in outputs.items() if is_a_list(x, group))
        named = {**features.get(PASSED, {}), **outputs}.items()
        parts = {(key, part): x for key, each in named for part, x in parts_of(each).items()}
        return spec._replace(predictions=parts)

    estimators = Estimators(predicting, model_dir, choose_device("auto", None), dict(params or {}))
    with data_errors():
        options = {"checkpoint_path": checkpoint, "yield_single_examples": False}
        for batch in estimators.local().predict(input_fn, **options):
            if group:
                for example in _examples(batch):
                    yield from _of_a_group(example, group, listed, copied)
            else:
                yield from map(copied.completed, _examples(batch))
    for step, taken, given in flows():
        if isinstance(step, Step) and (step.drops or step.is_python) and given < taken:
            _log.warning(
                "%s dropped %s of %s rows, which have no prediction.",
                *(step, f"{taken - given:,}", f"{taken:,}"),
            )


def _of_a_group(
    example: dict[str, Any], group: Group, listed: set[str], copied: Passthrough
) -> list[dict[str, Any]]:
    """A prediction for each real row, or one for the group if the model predicts no list."""
    of_rows = listed | (copied.hidden.keys() - set(group.keys_read))
    rows = list(map(copied.completed, rows_of(example, of_rows)))
    if listed:
        return rows
    lists = {key: [row[key] for row in rows] for key in copied.keys if key not in group.keys_read}
    return [rows[0] | lists]


def _with_optional_weight(specs: Any, key: str | None) -> Any:
    if not (isinstance(specs, Mapping) and key in specs):
        return specs
    return {**specs, key: specs[key].replace(default=1)}


def _examples(batch: Mapping[tuple[str, str], np.ndarray]) -> Iterator[dict[str, Any]]:
    """An Estimator can split only dense predictions, so it gives the parts of each for a batch."""
    parts: dict[str, dict[str, np.ndarray]] = {}
    for (key, part), array in batch.items():
        parts.setdefault(key, {})[part] = array
    rows = {key: split_rows(each) for key, each in parts.items()}
    counts = {key: len(each) if np.ndim(each) else None for key, each in rows.items()}
    if len(set(counts.values())) > 1 or None in counts.values():
        raise ValueError(
            f"Each prediction needs a row for each example, but the rows are {counts}."
        )
    return (dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True))
