"""The ways in which an image of another size becomes its spec's shape."""

import dataclasses
import numbers
from typing import Any

import gin

from input_gen.errors import SpecError

_NEWER_THAN_0_1 = ("eval_fraction", "antialias")


class _Options:
    def __repr__(self) -> str:
        """Caches are known by this text, so a newer option shows only when it is set."""
        options = ", ".join(f"{name}={value!r}" for name, value in options_of(self).items())
        return f"{type(self).__name__}({options})"


def options_of(fit: Any) -> dict[str, Any]:
    values = ((field, getattr(fit, field.name)) for field in dataclasses.fields(fit))
    return {x.name: own for x, own in values if x.name not in _NEWER_THAN_0_1 or own != x.default}


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True, repr=False)
class Resize(_Options):
    """Resizes the whole image to the spec's height and width, with bilinear interpolation.

    Pass it to a `FeatureSpec` as `fit`. It does not preserve the aspect ratio.

    Attributes:
        antialias: Whether to antialias when shrinking an image, as Pillow does. This is slower.
    """

    antialias: bool = False


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True, repr=False)
class RandomResizedCrop(_Options):
    """Crops an image, and resizes the crop to the spec's height and width.

    Pass it to a `FeatureSpec` as `fit`. The crop is random in training, and centred in the other
    modes.

    Attributes:
        area: The smallest and largest fraction of the image's area that a random crop covers.
        aspect_ratio: The range of a random crop's ratio of width to height, relative to the spec's
            ratio.
        eval_fraction: The side length of the centred crop, as a fraction of the largest crop that
            fits in the image.
        antialias: Whether to antialias when shrinking an image, as in `Resize`.
    """

    area: tuple[float, float] = (0.08, 1.0)
    aspect_ratio: tuple[float, float] = (3 / 4, 4 / 3)
    eval_fraction: float = 1.0
    antialias: bool = False

    def __post_init__(self) -> None:
        for field, most in (("area", 1.0), ("aspect_ratio", 100.0)):
            given = getattr(self, field)
            is_pair = isinstance(given, tuple | list) and len(given) == 2
            if not (is_pair and 0 < given[0] <= given[1] <= most):
                raise SpecError(
                    f"RandomResizedCrop's {field} must be (low, high) with "
                    f"0 < low <= high <= {most:g}, but it is {given!r}."
                )
            object.__setattr__(self, field, (float(given[0]), float(given[1])))
        if not (isinstance(self.eval_fraction, numbers.Real) and 0 < self.eval_fraction <= 1):
            raise SpecError(
                "RandomResizedCrop's eval_fraction must be above 0 and at most 1, such as 0.875, "
                f"but it is {self.eval_fraction!r}."
            )
        object.__setattr__(self, "eval_fraction", float(self.eval_fraction))


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True, repr=False)
class MaskOf(_Options):
    """Crops and resizes a segmentation mask in the same way as its image.

    Pass it to the mask's `FeatureSpec` as `fit`. It uses nearest-neighbour interpolation, so class
    ids are never blended.

    Attributes:
        key: The image feature's key in the specs, or its stored name.
    """

    key: str

    def __post_init__(self) -> None:
        if not (isinstance(self.key, str) and self.key):
            raise SpecError(f"MaskOf needs the key of an image, not {self.key!r:.60}.")


Fit = Resize | RandomResizedCrop | MaskOf
