"""A binary classifier for any table: a linear model over categories, beside a network."""

import copy
import logging
import posixpath
import time
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig
from input_gen.base.errors import listing
from input_gen.base.storage import read_document, write_document
from input_gen.contract.labels import Declared
from input_gen.generator import open_input
from input_gen.inspection.analysis import origin_of
from input_gen.specs.schema import Schema
from input_gen.training.options import TrainingOptions
from input_gen.training.run_folder import ANALYSIS, POSITIVE_LABELS

from .analyzed_columns import columns_for, spec_for_columns
from .binary_labels import BinaryLabels
from .canned import _MASK, _Canned, _flatten
from .common import the_label

_EXAMPLES_FOR_A_TRIAL = 10_000
_POSITIVE_LABELS_FORMAT = ("positive labels", 1)
_log = logging.getLogger("input_gen")


@gin.configurable(module="input_gen_models")
class WideAndDeepClassifier(_Canned):
    """`tf.estimator.DNNLinearCombinedClassifier`, with columns made from an analysis of the data.

    `train_eval` analyzes the first data that a model folder trains on, and keeps the result there.

    Args:
        positive_labels: The label's values that count as positive. If it has only two, the default
            is the one that sorts last, such as 1, True or "yes". A model folder keeps the choice.
        hidden_units: The widths of the network's layers.
        dropout: The share of their outputs that training drops.
        analysis: An `Analysis` or its file, for a folder that has none yet or a plain Estimator.
        **options: See `Model`.
    """

    def __init__(
        self,
        positive_labels: Sequence[Any] | None = None,
        *,
        hidden_units: Sequence[int] = (64, 32),
        dropout: float = 0.0,
        analysis: "ig.Analysis | str | None" = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        is_single = isinstance(positive_labels, str | bytes | int | float)
        self.positive_labels: Any = [positive_labels] if is_single else positive_labels
        self.hidden_units, self.dropout = list(hidden_units), dropout
        self.analysis: ig.Analysis | None = None
        if analysis is not None:
            self._adopt(
                analysis if isinstance(analysis, ig.Analysis) else ig.Analysis.load(analysis)
            )

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        if self.analysis is None:
            raise ValueError(
                "WideAndDeepClassifier has no analysis of the data. Train it with train_eval, or "
                "make it with analysis=ig.analyze(generator)."
            )
        flat = _flatten(features, "")
        options = TrainingOptions.of(self)
        facts = options.without_weights(self.analysis.features)
        inputs, self._wide, self._deep = columns_for(flat, facts)
        if options.weight_key in flat:
            inputs[options.weight_key] = flat[options.weight_key]
        if _MASK in flat and _MASK not in self.analysis.features:
            inputs[_MASK] = flat[_MASK]
        spec = super().model_fn(inputs, labels, mode, params, config)
        return spec._replace(
            predictions={k: x for k, x in spec.predictions.items() if not k.startswith("all_")}
        )

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        optimizer = common.pop("optimizer")
        return tf.compat.v1.estimator.DNNLinearCombinedClassifier(
            linear_feature_columns=self._wide,
            linear_optimizer=optimizer,
            dnn_feature_columns=self._deep,
            dnn_optimizer=optimizer,
            dnn_hidden_units=self.hidden_units,
            dnn_dropout=self.dropout or None,
            **common,
        )

    def _declared(self) -> Declared:
        more = self.positive_labels or ()
        return Declared(more_classes=more, needs_classes=True, takes_fractions=True)

    def _label(self, labels: Any) -> tf.Tensor:
        return self._labels(the_label(labels))

    def _for_run(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> ig.Model:
        bound, path = copy.copy(self), model_dir and posixpath.join(model_dir, ANALYSIS)
        is_stored = path and tf.io.gfile.exists(path)
        goes_on = is_stored and (train_input is None or tf.train.latest_checkpoint(model_dir))
        if model_dir and path and goes_on:
            bound._go_on(ig.Analysis.load(path), model_dir)
            bound._require_the_same_columns(self, train_input)
        elif self.analysis is None and isinstance(train_input, ig.InputGenerator):
            bound._adopt(self._analysis_of(train_input, path, may_write=may_write))
        elif self.analysis and path and may_write:
            self.analysis.save(path)
        if bound.analysis and train_input is not None:
            _log.info("The positive labels are %s.", listing(bound._labels.positive))
            if model_dir and may_write:
                write_document(
                    posixpath.join(model_dir, POSITIVE_LABELS),
                    *_POSITIVE_LABELS_FORMAT,
                    {"values": bound._labels.positive},
                )
        return bound

    def _require_the_same_columns(self, given: ig.Model, train_input: Any) -> None:
        """The analysis decides the network, so other specs could only be ignored."""
        for own in (given.feature_spec, getattr(train_input, "feature_spec", None)):
            if (
                own is None
                or own is self.feature_spec
                or not (self.analysis and self.analysis.feature_spec)
            ):
                continue
            wanted, trained = (
                {str(x.name): x.dtype for x in Schema(specs).specs.values()}
                for specs in (own, self.analysis.feature_spec)
            )
            wanted = {k: x for k, x in wanted.items() if k not in self.analysis.labels}
            if changed := {name for name, _ in wanted.items() ^ trained.items()}:
                raise ig.SpecError(
                    f"feature_spec differs in {listing(changed)} from the columns that this model "
                    "folder was trained on, and its network cannot change. Train in a new folder."
                )

    def _go_on(self, analysis: ig.Analysis, model_dir: str) -> None:
        """A later day's command must not turn the scores upside down."""
        path = posixpath.join(model_dir, POSITIVE_LABELS)
        if not tf.io.gfile.exists(path):
            self._adopt(analysis)
            return
        earlier = read_document(path, *_POSITIVE_LABELS_FORMAT)["values"]
        if self.positive_labels is None:
            self.positive_labels = earlier
        self._adopt(analysis)
        self._labels.require_the_meaning_of(earlier, path)

    def _analysis_of(
        self, train_input: ig.InputGenerator, path: str | None, *, may_write: bool
    ) -> ig.Analysis:
        data = train_input.for_model(self)
        if type(self).preprocess is ig.Model.preprocess:
            data._model = None  # With no preprocessing, the analysis can keep the specs.
        if path is None:
            return ig.analyze(data, max_examples=_EXAMPLES_FOR_A_TRIAL)
        # A run that failed before its first checkpoint may have left one of other data.
        origin = origin_of(open_input(data, "train"))
        while not (tf.io.gfile.exists(path) and ig.Analysis.load(path).origin == origin):
            if may_write:
                _log.info("Analyzing the training data, once for this model folder.")
                ig.analyze(data).save(path)
                break
            if tf.train.latest_checkpoint(posixpath.dirname(path)):
                break
            time.sleep(1)
        return ig.Analysis.load(path)

    def _adopt(self, analysis: ig.Analysis) -> None:
        """From now on all data is read by the analysis's specs, whatever it would infer."""
        if len(analysis.labels) != 1:
            raise ig.SpecError(
                f"This model needs exactly one label, but it gets {len(analysis.labels)}. Set "
                "label_keys to its column."
            )
        ((name, facts),) = analysis.labels.items()
        self.analysis, self._labels = analysis, BinaryLabels(name, facts, self.positive_labels)
        if analysis.feature_spec is not None:
            self.feature_spec = spec_for_columns(analysis.feature_spec, analysis.features)
            self.label_spec = analysis.label_spec
