"""Provides what a model needs if it writes its own `model_fn`, or learns from its data first.

The ready-made models use nothing else of input-gen's. Most models need none of it.
"""

from input_gen.errors import listing, whole_number
from input_gen.io.storage import read_document, write_document
from input_gen.modeling.inputs import (
    by_name,
    encoding_early,
    holding_out,
    keeping_nulls,
    with_options,
)
from input_gen.modeling.survey import Survey
from input_gen.specs.feature_spec import example_shape
from input_gen.tf.graphs import iterate, require
from input_gen.tf.hashes import mixed
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training.contract.labels import Declared
from input_gen.training.gradients import clipping, over_replicas
from input_gen.training.metrics import loss_with_exact_mean, mask_of, means, weighted
from input_gen.training.options import TrainingOptions
from input_gen.training.ranking import area, exact_areas
from input_gen.training.scores import publish
from input_gen.training.variables import (
    assign,
    fits_checkpoints,
    fitted_when_restored,
    initial_value,
    name_in_checkpoints,
    saver_options,
    trained_by,
)

__all__ = [
    "Declared",
    "Survey",
    "TrainingOptions",
    "area",
    "assign",
    "by_name",
    "clipping",
    "encoding_early",
    "exact_areas",
    "example_shape",
    "fits_checkpoints",
    "fitted_when_restored",
    "holding_out",
    "initial_value",
    "iterate",
    "keeping_nulls",
    "latest_step",
    "listing",
    "loss_with_exact_mean",
    "mask_of",
    "means",
    "mixed",
    "name_in_checkpoints",
    "over_replicas",
    "publish",
    "read_document",
    "require",
    "saver_options",
    "trained_by",
    "weighted",
    "whole_number",
    "with_options",
    "write_document",
]
