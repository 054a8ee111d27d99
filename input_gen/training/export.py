"""Writes a SavedModel whose signatures come from the specs and preprocessing of training."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from input_gen.binding import transform_options, weight_key_of
from input_gen.errors import SpecError, listing, unknown
from input_gen.generator import InputGenerator
from input_gen.io.storage import PathLike, as_path, staging_folder
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.opening import preprocessors_of, python_before_requests, request_specs, transforms_of
from input_gen.specs.files import load_specs, save_specs
from input_gen.specs.schema import flatten_pair, stored_name
from input_gen.tf.dependencies import sources_of, tensors_in
from input_gen.tf.graphs import cpu_session
from input_gen.tf.held_arrays import HeldArrays
from input_gen.tf.preprocess import Preprocessor
from input_gen.tf.row_checks import require_an_answer_for_each
from input_gen.tf.serving import Needed, Requests, receive, refuse_python, vocabularies_as_assets
from input_gen.training import contracts, inputs, run_folder
from input_gen.training.contract.contract import CONTRACT
from input_gen.training.devices import Estimators
from input_gen.training.metrics import with_counts
from input_gen.training.model import Model
from input_gen.training.model_fns import as_named
from input_gen.training.periods.periods import served_folder
from input_gen.transforms.options import TransformOptions

_EXTRAS = "assets.extra"
_DEFAULT = "serving_default"
_log = logging.getLogger("input_gen")


def export(
    model: inputs.AnyModel,
    train_input: InputGenerator | None = None,
    *,
    model_dir: PathLike | None = None,
    export_dir: PathLike,
    params: Mapping[str, Any] | None = None,
    checkpoint: PathLike = "latest",
    outputs: str | Sequence[str] | None = None,
) -> str:
    """Exports a checkpoint as a SavedModel that needs only TensorFlow to load.

    The SavedModel has these signatures:

    - `serving_default` takes serialized records as `examples`.
    - `tensors` takes one tensor for each feature, or the components of a sparse or ragged one.
    - `tensors_with_nulls` also takes each `<key>_is_null`, if any spec has `keep_null`.

    Signatures that the model itself declares are kept, and take serialized records. They get the
    prefix `model_` if their name is taken. The input specs are saved in
    `assets.extra/input_specs.json`.

    Args:
        model: The `Model`, Estimator or `model_fn` that was trained.
        train_input: The training generator, so that the export can apply its transforms and its
            `preprocess_fn`. Its data need not be available.
        model_dir: The model folder; by default an Estimator's own.
        export_dir: The folder to write, which must not exist yet.
        params: The `params` to pass to a `model_fn`.
        checkpoint: `"latest"`, `"best"`, or the path of a checkpoint.
        outputs: The names of the predictions to export, such as one tower's; by default all.
            Requests then need only the features that those depend on, and the model's own
            signatures are left out.

    Returns:
        The path of `export_dir`.
    """
    model_dir = served_folder(inputs.folder_of(model, model_dir))
    export_dir = as_path(export_dir)
    checkpoint = run_folder.require_checkpoint(model_dir, checkpoint)
    if tf.io.gfile.exists(export_dir):
        raise FileExistsError(f"{export_dir} exists already. Choose a new folder for the export.")
    if train_input is None and run_folder.had_preprocess_fn(model_dir):
        raise ValueError(
            f"{model_dir} was trained on a generator that has a Join, a Map, a PyMap, a Pack or a "
            "preprocess_fn, which the export must apply too. Pass that generator as train_input."
        )
    model = inputs.for_run(model, model_dir)
    bound = None if train_input is None else inputs.bind(train_input, model, "train_input")
    if isinstance(bound, InputGenerator) and transform_options(bound).joins:
        bound = contracts.with_checked_side_tables(bound, model_dir)
    specs = _feature_specs(model, bound, model_dir)
    if isinstance(model, Model):
        specs = model.adjust_request_specs(specs)
    if isinstance(bound, InputGenerator):
        transforms = transforms_of(bound)
        steps = preprocessors_of(bound)
        for step in python_before_requests(bound)[-1:]:
            _log.warning(
                "An export cannot hold Python, so it takes examples as they are after %s: %s. "
                "Clients must apply that, and the transforms before it, themselves.",
                step,
                listing(map(stored_name, flatten_pair(specs, None))),
            )
    else:
        transforms = TransformOptions().for_requests(0)
        steps = [Preprocessor(model.preprocess)] if isinstance(model, Model) else []
    estimator = Estimators(
        with_counts(inputs.model_fn_of(model)), model_dir, params=dict(params or {})
    ).local()

    def build(needed: Needed | None) -> tuple[Requests, Any, HeldArrays]:
        tf.compat.v1.train.create_global_step()
        side_tables = HeldArrays()
        with side_tables.collecting():
            requests = receive(specs, transforms, steps, weight_key_of(model), needed)
        with vocabularies_as_assets():
            spec = estimator.model_fn(requests.features, None, PREDICT, estimator.config)
        return requests, spec, side_tables

    needed = None
    if outputs is not None:
        with tf.Graph().as_default():
            requests, spec, _ = build(None)
            needed = requests.needed_for(_chosen(spec, outputs))
        if not needed.received:
            raise SpecError(
                f"The outputs {outputs!r} depend on no feature, so nothing is exported."
            )

    with tf.Graph().as_default() as graph, staging_folder(export_dir) as staging:
        requests, spec, side_tables = build(needed)
        signatures = _signatures(requests, spec, outputs)
        with cpu_session(graph) as session:
            _restore(spec.scaffold.saver or tf.compat.v1.train.Saver(), session, checkpoint)
            side_tables.fill(session, _outputs_of(signatures, graph))
            builder = tf.compat.v1.saved_model.Builder(staging)
            builder.add_meta_graph_and_variables(
                session,
                [tf.saved_model.SERVING],
                signatures,
                assets_collection=graph.get_collection(tf.compat.v1.GraphKeys.ASSET_FILEPATHS),
                main_op=spec.scaffold.local_init_op
                or tf.compat.v1.train.Scaffold.default_local_init_op(),
                clear_devices=True,
                strip_default_attrs=True,
            )
            builder.save()
        save_specs(requests.specs, posixpath.join(staging, _EXTRAS, run_folder.INPUT_SPECS))
        for name in (run_folder.ANALYSIS, CONTRACT):
            if tf.io.gfile.exists(path := posixpath.join(model_dir, name)):
                tf.io.gfile.copy(path, posixpath.join(staging, _EXTRAS, name))
        tf.io.gfile.rename(staging, export_dir)
    return export_dir


def _chosen(spec: Any, names: str | Sequence[str]) -> dict[str, Any]:
    predictions = as_named(spec.predictions)
    if isinstance(names, str):
        names = [names]
    if not names:
        raise ValueError(f"outputs is empty. Choose from {listing(predictions)}.")
    for name in (name for name in names if name not in predictions):
        raise ValueError(unknown("output", name, map(str, predictions)))
    return {name: predictions[name] for name in names}


def _signatures(requests: Requests, spec: Any, names: str | Sequence[str] | None) -> dict[str, Any]:
    records = {"examples": requests.examples}
    predictions = as_named(spec.predictions)
    features = requests.features
    declared = _declared(spec)
    if names is not None:
        predictions = _chosen(spec, names)
        sources = sources_of(predictions, ())
        features = [x for x in tf.nest.flatten(features) if tensors_in(x)[-1].name in sources]
        declared = {}
    outputs = require_an_answer_for_each(requests.rows, features, predictions)
    refuse_python(outputs)
    signatures = {
        _DEFAULT: tf.compat.v1.saved_model.predict_signature_def(records, outputs),
        "tensors": tf.compat.v1.saved_model.predict_signature_def(requests.tensors, outputs),
    }
    if requests.null_marks:
        marked = requests.tensors | requests.null_marks
        signatures["tensors_with_nulls"] = tf.compat.v1.saved_model.predict_signature_def(
            marked, outputs
        )
    for name, output in declared.items():
        own = name
        while own in signatures or (own != name and own in declared):
            own = f"model_{own}"
        try:
            signatures[own] = output.as_signature_def(records)
        except ValueError as error:  # An Estimator's own export leaves such a one out too.
            _log.warning("The export cannot have the model's signature %r: %s", name, error)
    return signatures


def _outputs_of(signatures: Mapping[str, Any], graph: tf.Graph) -> list[Any]:
    infos = (info for signature in signatures.values() for info in signature.outputs.values())
    return [tf.compat.v1.saved_model.get_tensor_from_tensor_info(info, graph) for info in infos]


def _declared(spec: Any) -> Mapping[str, Any]:
    """The model's signatures. Where it names none, its spec has made one of the predictions."""
    outputs = spec.export_outputs or {}
    if list(outputs) == [_DEFAULT]:
        served = getattr(outputs[_DEFAULT], "outputs", {})
        made = (
            spec.predictions if isinstance(spec.predictions, dict) else {"output": spec.predictions}
        )
        if served.keys() == made.keys() and all(served[key] is made[key] for key in made):
            return {}
    return outputs


def _restore(saver: Any, session: tf.compat.v1.Session, checkpoint: str) -> None:
    if isinstance(saver, tf.compat.v1.train.Saver):
        saver.build()  # A model's own may have put that off.
        saver.restore(session, checkpoint)
    else:  # A `tf.train.Checkpoint`.
        saver.restore(checkpoint).run_restore_ops(session)


def _feature_specs(model: inputs.AnyModel, bound: inputs.Input | None, model_dir: str) -> Any:
    saved = posixpath.join(model_dir, run_folder.INPUT_SPECS)
    if tf.io.gfile.exists(saved):
        return load_specs(saved)
    if isinstance(bound, InputGenerator):
        return request_specs(bound, PREDICT)
    if isinstance(model, Model) and model.feature_spec:
        return model.feature_spec
    raise ValueError(f"{model_dir} has no {run_folder.INPUT_SPECS}, so export needs train_input.")
