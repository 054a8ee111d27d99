"""The ways in which an image of another size becomes its spec's shape."""

import dataclasses
import numbers
from typing import Any

import gin

from input_gen.base.errors import SpecError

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
    """Stretches the whole image to the spec's height and width, bilinearly.

    Attributes:
        antialias: Whether every pixel counts when the image shrinks, as in Pillow. It is slower.
    """

    antialias: bool = False


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True, repr=False)
class RandomResizedCrop(_Options):
    """Resizes a random box in training, and a centred box in the other modes.

    Attributes:
        area: The least and the most of the image's area that a random box covers.
        aspect_ratio: The range of its width over its height, relative to that of the spec.
        eval_fraction: The centred box's sides, as a share of those of the largest that fits.
        antialias: See `Resize`.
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
    """Takes the window of another feature, and in it its own nearest pixels, so ids stay ids.

    Attributes:
        key: That feature's key, or its stored name.
    """

    key: str

    def __post_init__(self) -> None:
        if not (isinstance(self.key, str) and self.key):
            raise SpecError(f"MaskOf needs the key of an image, not {self.key!r:.60}.")


Fit = Resize | RandomResizedCrop | MaskOf
