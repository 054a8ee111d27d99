"""Ready-made models for input-gen. Importing them makes them known to gin."""

from .canned import (
    CannedDNNClassifier,
    CannedDNNRegressor,
    CannedLinearClassifier,
    CannedLinearRegressor,
    feature_columns,
)
from .classifiers import Classifier, ConvClassifier, MLPClassifier
from .regressor import MLPRegressor
from .sample import census_folder, fashion_mnist_sample, in_folder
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
    "WideAndDeepClassifier",
    "census_folder",
    "fashion_mnist_sample",
    "feature_columns",
    "in_folder",
]
