"""Python and NumPy values against specs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.errors import Mismatch
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec, is_image, shape_fits, stored_shape

_LUMA = np.array([[0.299], [0.587], [0.114]])


def as_pair(example: Any) -> tuple[Any, Any]:
    """A tuple of two is `(features, labels)`; anything else is features alone."""
    if isinstance(example, tuple) and len(example) == 2:
        return example
    return (example, None)


def element_of(features: Any, labels: Any = None) -> Any:
    """The inverse of `as_pair`. Not all of `tf.data` can carry a `None`."""
    if labels is None:
        return features
    return (features, labels)


def conform(value: Any, spec: FeatureSpec, *, batch_axes: int = 0) -> np.ndarray:
    """One example's value (one step's, for a sequence) as its spec's array, or `Mismatch`."""
    name = str(spec.name)
    if spec.convert:
        value = _narrowed(np.asarray(value), spec, batch_axes)
    array = cast(value, spec.dtype, name)
    if is_image(spec) and spec.dtype.is_floating:
        given = np.asarray(value).dtype
        if given in (np.uint8, np.uint16):  # As the same pixels would decode from a file.
            array = (np.asarray(value) / np.iinfo(given).max).astype(array.dtype)
    if is_image(spec) or spec.fit:
        array = _with_channels(array, spec, batch_axes)
    wanted = stored_shape(spec)
    if array.shape == (0,) and wanted[:1] == (None,):
        array = array.reshape([size or 0 for size in wanted])
    check_shape(array.shape[batch_axes:], spec)
    return array


def check_shape(found: Sequence[int], spec: FeatureSpec) -> None:
    """Checks the shape of one example, or of one step of a sequence."""
    found = tuple(found)
    wanted = stored_shape(spec)
    if not shape_fits(found, wanted):
        raise wrong_shape(found, spec)
    if spec.max_shape and not spec.fit:
        check_limits(found, spec.max_shape[spec.is_sequence :], spec)


def check_limits(found: Sequence[int], limits: Sequence[int | None], spec: FeatureSpec) -> None:
    beyond = (limit and size > limit for size, limit in zip(found, limits, strict=False))
    if not spec.truncate and any(beyond):
        raise beyond_limits(found, spec)


def wrong_shape(found: tuple[int, ...], spec: FeatureSpec) -> Mismatch:
    problem = f"has shape {found}, but its spec has shape {spec.shape}."
    return Mismatch("shape", str(spec.name), problem + _shape_remedy(found, spec))


def beyond_limits(found: Sequence[int], spec: FeatureSpec) -> Mismatch:
    problem = f"has shape {tuple(found)}, beyond its max_shape {spec.max_shape}."
    return Mismatch("shape", str(spec.name), f"{problem} Raise max_shape, or set truncate=True.")


def missing_value(spec: FeatureSpec) -> Mismatch:
    return Mismatch("missing", str(spec.name), "is missing. If it may be, give it a default.")


def no_values(spec: FeatureSpec) -> Mismatch:
    problem = "has no values. If it may have none, give it a default."
    return Mismatch("missing", str(spec.name), problem)


def one_hot_hint(spec: FeatureSpec) -> str:
    if spec.shape or not spec.dtype.is_integer:
        return ""
    return " If these are one-hot labels, give class ids (their argmax) instead."


def _narrowed(pixels: np.ndarray, spec: FeatureSpec, batch_axes: int) -> np.ndarray:
    """Drops depth and colour, and puts what is transparent on white, as `convert` says."""
    if pixels.dtype == np.uint16 and spec.dtype == dtypes.uint8:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.ndim - batch_axes != len(spec.shape) or spec.shape[-1] not in (1, 3):
        return pixels
    if pixels.shape[-1] in (2, 4):
        white = 1 if pixels.dtype.kind == "f" else 65535 if pixels.dtype == np.uint16 else 255
        mixed = white - (white - pixels[..., :-1].astype(np.float64)) * pixels[..., -1:] / white
        pixels = np.asarray(mixed if pixels.dtype.kind == "f" else mixed.round(), pixels.dtype)
    if pixels.shape[-1] == 3 and spec.shape[-1] == 1:
        grey = pixels @ _LUMA
        return np.asarray(grey if pixels.dtype.kind == "f" else grey.round(), pixels.dtype)
    return pixels


def _with_channels(pixels: np.ndarray, spec: FeatureSpec, batch_axes: int) -> np.ndarray:
    """Widens grey to colour, and colour to opaque RGBA, as the decoders of image files do."""
    wanted = spec.shape[-1]
    if pixels.ndim - batch_axes == 2 and len(spec.shape) == 3:
        pixels = pixels[..., None]
    if pixels.ndim - batch_axes != len(spec.shape) or wanted not in (3, 4):
        return pixels
    if pixels.shape[-1] == 1:
        pixels = np.repeat(pixels, 3, axis=-1)
    if pixels.shape[-1] == 3 and wanted == 4:
        opaque = 1 if spec.dtype.is_floating else spec.dtype.max
        pixels = np.concatenate([pixels, np.full_like(pixels[..., :1], opaque)], axis=-1)
    return pixels


def _shape_remedy(found: tuple[int, ...], spec: FeatureSpec) -> str:
    if len(found) == len(spec.shape):
        if is_image(spec) and found[-1] == spec.shape[-1] and not spec.fit:
            return " Set fit=Resize(), or write None for the sizes that vary."
        return " Write None in the spec for an axis that varies."
    if len(found) == 1 and found[0] > 1 and (hint := one_hot_hint(spec)):
        return hint
    if shape_fits(found[1:], spec.shape):
        return " If a generator yields whole batches, set batched=True."
    return ""
