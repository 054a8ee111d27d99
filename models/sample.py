"""File patterns for gin files, which cannot join strings themselves."""

import pathlib
import posixpath

import gin


@gin.configurable(module="input_gen_models")
def in_folder(folder: str, pattern: str) -> str:
    return posixpath.join(folder, pattern)


@gin.configurable(module="input_gen_models")
def fashion_mnist_sample() -> str:
    """The folder of the installed sample: `train-*` has 5,000 images, and `test-*` 1,000."""
    return str(pathlib.Path(__file__).with_name("fashion_mnist"))


@gin.configurable(module="input_gen_models")
def census_folder() -> str:
    """The folder of the installed Adult census data: `adult.data.gz` and `adult.test.gz`."""
    return str(pathlib.Path(__file__).with_name("census"))
