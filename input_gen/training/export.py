"""Writes a SavedModel whose signatures come from the specs and preprocessing of training."""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from input_gen.base.errors import SpecError
from input_gen.base.modes import PREDICT
from input_gen.base.storage import PathLike, as_path, staging_folder
from input_gen.columns.collate import collate, with_modest_padding
from input_gen.columns.layouts import parts_of
from input_gen.formats.example.encode import storable
from input_gen.formats.example.parse import Parser
from input_gen.generator import InputGenerator, open_input, steps_of
from input_gen.pipeline.preprocess import Step, preprocess
from input_gen.pipeline.row_checks import require_an_answer_for_each
from input_gen.runtime.graphs import cpu_session
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.files import load_specs, save_specs
from input_gen.specs.schema import SHAPE, Columns, Schema, stored_name
from input_gen.training import inputs, run_folder
from input_gen.training.devices import Estimators
from input_gen.training.metrics import ModelFn, as_named, with_counts
from input_gen.training.model import Model

_EXTRAS = "assets.extra"
_saved_model = tf.compat.v1.saved_model


def export(
    model: Model | ModelFn,
    train_input: InputGenerator | None = None,
    *,
    model_dir: PathLike,
    export_dir: PathLike,
    params: Mapping[str, Any] | None = None,
) -> str:
    """Exports the latest checkpoint. The result loads with TensorFlow alone.

    The signature `serving_default` takes serialized records as `examples`, and `tensors` takes a
    tensor for each feature, or the parts of a sparse or ragged one.
    `assets.extra/input_specs.json` holds the specs of both.

    Args:
        model: The model that was trained.
        train_input: The training generator, for its `preprocess_fn`. Its data is not needed.
        model_dir: The run's folder.
        export_dir: A folder that does not exist yet.
        params: What a `model_fn` gets as `params`.

    Returns:
        `export_dir`.
    """
    model_dir, export_dir = as_path(model_dir), as_path(export_dir)
    checkpoint = run_folder.require_checkpoint(model_dir)
    if tf.io.gfile.exists(export_dir):
        raise FileExistsError(f"{export_dir} exists already. Choose a new folder for the export.")
    if train_input is None and run_folder.had_preprocess_fn(model_dir):
        raise ValueError(
            f"{model_dir} was trained on a generator that has a preprocess_fn, which the export "
            "must apply too. Pass that generator as train_input."
        )
    model = inputs.for_run(model, model_dir)
    bound = None if train_input is None else inputs.bind(train_input, model, "train_input")
    schema = Schema(_feature_specs(model, bound, model_dir)).map(lambda _, spec: _servable(spec))
    if isinstance(bound, InputGenerator):
        steps = steps_of(bound)
    else:
        steps = [Step(model.preprocess)] if isinstance(model, Model) else []
    estimator = Estimators(
        with_counts(inputs.model_fn_of(model)), model_dir, params=dict(params or {})
    ).local()

    with tf.Graph().as_default() as graph, staging_folder(export_dir) as staging:
        tf.compat.v1.train.create_global_step()
        examples = tf.compat.v1.placeholder(tf.string, [None], "examples")
        parsed = with_modest_padding(Parser(schema.specs)(examples), schema.specs)
        columns, tensors = _feedable(collate(parsed, schema.specs), schema)
        with _vocabularies_as_assets():
            features, _ = preprocess(steps, *schema.nest(columns), PREDICT, tf.zeros([2], tf.int64))
            spec = estimator.model_fn(features, None, PREDICT, estimator.config)
        outputs = require_an_answer_for_each(columns, features, as_named(spec.predictions))
        signatures = {
            "serving_default": _saved_model.predict_signature_def({"examples": examples}, outputs),
            "tensors": _saved_model.predict_signature_def(tensors, outputs),
        }
        with cpu_session(graph) as session:
            (spec.scaffold.saver or tf.compat.v1.train.Saver()).restore(session, checkpoint)
            builder = _saved_model.Builder(staging)
            builder.add_meta_graph_and_variables(
                session,
                [tf.saved_model.SERVING],
                signatures,
                assets_collection=graph.get_collection(tf.compat.v1.GraphKeys.ASSET_FILEPATHS),
                main_op=tf.compat.v1.tables_initializer(),
                clear_devices=True,
                strip_default_attrs=True,
            )
            builder.save()
        save_specs(schema.features, posixpath.join(staging, _EXTRAS, run_folder.INPUT_SPECS))
        if tf.io.gfile.exists(analysis := posixpath.join(model_dir, run_folder.ANALYSIS)):
            tf.io.gfile.copy(analysis, posixpath.join(staging, _EXTRAS, run_folder.ANALYSIS))
        tf.io.gfile.rename(staging, export_dir)
    return export_dir


@contextlib.contextmanager
def _vocabularies_as_assets() -> Iterator[None]:
    """Has tables read their files when the export loads, and so from the copies in `assets/`.

    Within a traced function, a table would read the original path anew for every request.
    """
    initializer = tf.lookup.TextFileInitializer
    usual = initializer.initialize

    def in_the_outer_graph(*args: Any) -> Any:
        with tf.init_scope():
            return usual(*args)

    initializer.initialize = in_the_outer_graph
    try:
        yield
    finally:
        initializer.initialize = usual


def _feature_specs(model: Model | ModelFn, bound: inputs.Input | None, model_dir: str) -> Any:
    saved = posixpath.join(model_dir, run_folder.INPUT_SPECS)
    if tf.io.gfile.exists(saved):
        return load_specs(saved)
    if isinstance(bound, InputGenerator):
        return open_input(bound, PREDICT).source.schema.features
    if isinstance(model, Model) and model.feature_spec:
        return model.feature_spec
    raise ValueError(f"{model_dir} has no {run_folder.INPUT_SPECS}, so export needs train_input.")


def _servable(spec: FeatureSpec) -> FeatureSpec:
    """A spec that records can hold. Clients send float64 as the floats that `Example` has."""
    stored = storable(spec)
    return stored if spec.dtype.is_complex else stored.replace(data_format=spec.data_format)


def _feedable(parsed: Columns, schema: Schema) -> tuple[Columns, dict[str, tf.Tensor]]:
    """The batch, made of tensors that can be fed in its place, and those tensors by name."""
    columns: Columns = {}
    tensors: dict[str, tf.Tensor] = {}
    for key, kind in schema.signature().items():
        parts = zip(parts_of(parsed[key]).items(), tf.nest.flatten(kind, True), strict=True)
        own = {
            _input_name(key, schema) + suffix: tf.compat.v1.placeholder_with_default(x, spec.shape)
            for (suffix, x), spec in parts
        }
        for name in own.keys() & tensors.keys():
            raise SpecError(f"Two inputs of the export would be named {name!r}. Rename a feature.")
        columns[key] = tf.nest.pack_sequence_as(kind, list(own.values()), expand_composites=True)
        tensors |= own
    return columns, tensors


def _input_name(key: str, schema: Schema) -> str:
    name = stored_name(schema.paths[key.removesuffix(SHAPE)])
    return f"{name}_shape" if key.endswith(SHAPE) else name
