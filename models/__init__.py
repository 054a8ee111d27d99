"""Provides ready-made models for input-gen. Importing the package registers them with gin."""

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

__all__ = [
    "CannedDNNClassifier",
    "CannedDNNRegressor",
    "CannedLinearClassifier",
    "CannedLinearRegressor",
    "Classifier",
    "ConvClassifier",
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
