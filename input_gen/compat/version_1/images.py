"""The functions on images that gave other pixels in 1.15."""

import functools
import importlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from .keras_modules import private_package
from .replacing import replace


def restore() -> None:
    standardize = tf.image.per_image_standardization

    def per_image_standardization(image: Any) -> Any:
        """An image of integers is scaled to [0, 1], and comes back in its own dtype."""
        image = tf.convert_to_tensor(image)
        floats = image
        if image.dtype not in (tf.float16, tf.float32):
            floats = tf.image.convert_image_dtype(image, tf.float32)
        return tf.image.convert_image_dtype(standardize(floats), image.dtype, saturate=True)

    replace("image.per_image_standardization", per_image_standardization)
    replace("keras.preprocessing.image.apply_affine_transform", apply_affine_transform)
    own: Any = importlib.import_module(f"{private_package()}.preprocessing.image")
    own.apply_affine_transform = apply_affine_transform
    for name in ("random_rotation", "random_shear", "random_zoom"):
        replace(f"keras.preprocessing.image.{name}", _about_the_first_axes(getattr(own, name)))


def _about_the_first_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    """These took the centre from the first two axes, whatever they were told."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        given = inspect.signature(function).bind(*args, **options).arguments
        return function(**{**given, "row_axis": 0, "col_axis": 1})

    return call


def apply_affine_transform(
    x: np.ndarray,
    theta: float = 0,
    tx: float = 0,
    ty: float = 0,
    shear: float = 0,
    zx: float = 1,
    zy: float = 1,
    row_axis: int = 0,
    col_axis: int = 1,
    channel_axis: int = 2,
    fill_mode: str = "nearest",
    cval: float = 0.0,
    order: int = 1,
) -> np.ndarray:
    """`tx` and `zx` are along the height. Today's Keras has them along the width."""
    from scipy import ndimage

    if (theta, tx, ty, shear, zx, zy) == (0, 0, 0, 0, 1, 1):
        return x
    turn, slant = map(math.radians, (theta, shear))
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    matrix = rotation @ [[1, -math.sin(slant)], [0, math.cos(slant)]] @ np.diag([zx, zy])
    centre = np.array([x.shape[row_axis], x.shape[col_axis]]) / 2 + 0.5  # So it was.
    offset = centre - matrix @ centre + rotation @ [tx, ty]
    options = {"order": order, "mode": fill_mode, "cval": cval}
    channels = np.moveaxis(x, channel_axis, 0)
    moved = [ndimage.affine_transform(each, matrix, offset, **options) for each in channels]
    return np.stack(moved, channel_axis)
