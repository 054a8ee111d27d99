"""The ways in which an image of another size becomes its spec's shape."""

import dataclasses

import gin

from input_gen.base.errors import SpecError


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True)
class Resize:
    """Stretches the whole image to the spec's height and width, bilinearly."""


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True)
class RandomResizedCrop:
    """Resizes a random box in training, and the largest centred box in the other modes.

    Attributes:
        area: The least and the most of the image's area that a random box covers.
        aspect_ratio: The range of its width over its height, relative to that of the spec.
    """

    area: tuple[float, float] = (0.08, 1.0)
    aspect_ratio: tuple[float, float] = (3 / 4, 4 / 3)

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


Fit = Resize | RandomResizedCrop
