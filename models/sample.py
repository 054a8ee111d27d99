"""File patterns for gin files, which cannot join strings themselves."""

import pathlib
import posixpath

import gin


@gin.configurable(module="input_gen_models")
def in_folder(folder: str, pattern: str) -> str:
    """Joins a folder and a file pattern into one path, which a gin file cannot do by itself."""
    return posixpath.join(folder, pattern)


@gin.configurable(module="input_gen_models")
def fashion_mnist_sample() -> str:
    """Returns the folder of the Fashion-MNIST sample that is installed with input-gen.

    The TFRecord files `train-*` hold 5,000 images, and `test-*` hold 1,000.
    """
    return str(pathlib.Path(__file__).with_name("fashion_mnist"))


@gin.configurable(module="input_gen_models")
def census_folder() -> str:
    """Returns the folder of the Adult census data that is installed with input-gen.

    The folder holds `adult.data.gz` and `adult.test.gz`.
    """
    return str(pathlib.Path(__file__).with_name("census"))
