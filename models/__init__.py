"""Provides ready-made models for input-gen. Importing the package registers them with gin."""

from typing import TYPE_CHECKING, Any

from .canned import (
    CannedDNNClassifier,
    CannedDNNRegressor,
    CannedLinearClassifier,
    CannedLinearRegressor,
    feature_columns,
)
from .classifiers import Classifier, ConvClassifier, MLPClassifier
from .presets import table_batch_size, table_if_any
from .regressor import MLPRegressor
from .sample import census_folder, fashion_mnist_sample, in_folder
from .table.model import TableModel
from .wide_and_deep import WideAndDeepClassifier

if TYPE_CHECKING:
    from .id_embedding import IdEmbedding

__all__ = [
    "CannedDNNClassifier",
    "CannedDNNRegressor",
    "CannedLinearClassifier",
    "CannedLinearRegressor",
    "Classifier",
    "ConvClassifier",
    "IdEmbedding",
    "MLPClassifier",
    "MLPRegressor",
    "TableModel",
    "WideAndDeepClassifier",
    "census_folder",
    "fashion_mnist_sample",
    "feature_columns",
    "in_folder",
    "table_batch_size",
    "table_if_any",
]


def __getattr__(name: str) -> Any:
    """Defining a layer points `tf.keras` at Keras 2, which a program for Keras 3 must not get."""
    if name != "IdEmbedding":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .id_embedding import IdEmbedding

    return IdEmbedding
