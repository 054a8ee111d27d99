"""Holds the inputs of a run, or of `predict`, to the contract of a model folder."""

import dataclasses
import posixpath
from typing import Any

import numpy as np

from input_gen.binding import expecting, weight_key_of
from input_gen.errors import DataError
from input_gen.generator import InputGenerator
from input_gen.io.storage import read_document
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.specs.classes import Classes
from input_gen.specs.expected import Expected
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.files import from_json, load_specs
from input_gen.specs.schema import FEATURES, LABELS, Schema, stored_name
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training import adopted, inputs, run_folder
from input_gen.training.contract.checker import ContractChecker
from input_gen.training.contract.checks import DataChecks
from input_gen.training.contract.comparison import Comparison, breaches
from input_gen.training.contract.contract import Contract
from input_gen.training.contract.labels import Declared
from input_gen.training.contract.profile import Profile, without_defaults
from input_gen.training.contract.sample import Column, RowSample, sample_of, side_tables_of
from input_gen.training.estimator import heads
from input_gen.training.model import Model

_ROWS_OF_AN_ANALYSIS = 10_000


def checker_of(model: inputs.AnyModel, model_dir: str, checks: DataChecks) -> ContractChecker:
    return ContractChecker(contract_of(model_dir), declared_by(model), checks)


def declared_by(model: inputs.AnyModel) -> Declared:
    if isinstance(model, Model):
        return dataclasses.replace(model.declare_data(), weight_key=weight_key_of(model))
    if adopted.is_estimator(model):
        return Declared(**heads.declared_by_head(model))
    return Declared()


def contract_of(model_dir: str) -> Contract | None:
    """A folder that has learnt nothing is bound to nothing."""
    if not latest_step(model_dir):
        return None
    return Contract.load(model_dir) or _from_older_files(model_dir)


def held(
    source: inputs.Input,
    model: inputs.AnyModel,
    checker: ContractChecker,
    mode: str,
    *,
    reports: bool,
) -> Any:
    """An input to evaluate or predict on, checked, and as the contract has it read."""
    if not isinstance(source, InputGenerator):
        return source
    bound: Any = inputs.bind(source, model, "input")
    return expecting(source, checker.check(bound, mode, reports=reports))


def with_checked_side_tables(generator: InputGenerator, model_dir: str) -> InputGenerator:
    """For an export, which holds the side tables and reads no other data."""
    contract = contract_of(model_dir)
    if contract is None:
        return generator
    known = contract.expected_side_tables()
    generator = expecting(generator, Expected(side_tables=known))
    for name, (join, table) in side_tables_of(generator, PREDICT).items():
        if name in known:
            profiles = {
                key.removeprefix(join.prefix): profile
                for key, profile in contract.profiles.items()
                if key.startswith(join.prefix)
            }
            own = Contract(schema=contract.schema, inferred=[], preparation=None, profiles=profiles)
            sample = sample_of(table, PREDICT)
            for breach in breaches(table, PREDICT, sample, own, {}, frozenset(join.table_keys)):
                raise DataError(f"The side table of {join}: {breach.message}")
    return generator


def write_drift(model_dir: str, comparison: Comparison, step: int) -> None:
    """A point on each column's curves in TensorBoard."""
    v1 = tf.compat.v1
    values = [
        v1.Summary.Value(tag=f"{kind}/{name}", simple_value=share)
        for name, move in comparison.moves.items()
        for kind, share in zip(("drift", "unknown_ids"), move, strict=True)
        if kind == "drift" or comparison.sample.columns[name].values.dtype.kind in "Oi"
    ]
    writer = v1.summary.FileWriterCache.get(model_dir)
    writer.add_summary(v1.Summary(value=values), step)
    writer.flush()


def _from_older_files(model_dir: str) -> Contract | None:
    """Releases 0.1 and 0.2 kept the features' specs, and for one model an analysis."""
    specs, path = (
        posixpath.join(model_dir, x) for x in (run_folder.INPUT_SPECS, run_folder.ANALYSIS)
    )
    if not tf.io.gfile.exists(specs):
        return None
    analysis = read_document(path, "analysis", 1) if tf.io.gfile.exists(path) else {}
    if analysis.get("feature_spec"):
        schema = Schema(*(from_json(analysis[x], path) for x in ("feature_spec", "label_spec")))
    else:
        schema = Schema(load_specs(specs))
        analysis = {}
    profiles = {}
    classes = {}
    for key, spec in schema.specs.items() if analysis else ():
        side = schema.paths[key][0]
        name = str(spec.name)
        facts = analysis[side][stored_name(schema.paths[key])]
        if not spec.shape:
            profiles[name] = _profile_of(spec, facts, is_label=side == LABELS)
        if side == LABELS and facts["is_vocabulary_complete"]:
            counts = dict(zip(facts["vocabulary"], facts["vocabulary_counts"], strict=True))
            classes[name] = Classes((0, 1)) if counts.keys() <= {0, 1} else Classes.of(counts)
    features = (x for key, x in schema.specs.items() if schema.paths[key][0] == FEATURES)
    return Contract(
        schema=schema,
        # Those releases inferred a default of zero or empty for every column of a table.
        inferred=[str(spec.name) for spec in features if spec.default in (0, b"", ())],
        # The saved specs are those of requests, which transforms may have made.
        preparation=["unknown"] if run_folder.had_preprocess_fn(model_dir) else None,
        classes=classes,
        profiles=profiles,
    )


def _profile_of(spec: FeatureSpec, facts: dict[str, Any], *, is_label: bool) -> Profile:
    """That of made-up rows which fit an analysis. In that, a default counted as a value."""
    rows = min(facts["count"], _ROWS_OF_AN_ANALYSIS)
    if spec.dtype == tf.string:
        counts = np.array(facts["vocabulary_counts"]) * rows // max(facts["count"], 1)
        words = np.repeat(np.array(facts["vocabulary"], object), counts)
        rare = np.array([f"\0{number}" for number in range(rows - len(words))], object)
        values = np.random.default_rng(0).permutation(np.concatenate([words[words != ""], rare]))
    else:
        values = np.array(facts["quantiles"] or [])
        if len(values):
            values = values[np.linspace(0, len(values) - 1, rows).round().astype(int)]
    column = without_defaults(Column(spec, is_label, rows, rows - len(values), values))
    sample = RowSample(columns={}, is_whole=False, examples=rows, faults=[], partitions=frozenset())
    return dataclasses.replace(Profile.of(str(spec.name), column, sample), has_defaults=True)
