"""Data made from the specs alone, to try a model before its data exists."""

import abc
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from input_gen.engine.executor import Executor
from input_gen.engine.source import Source
from input_gen.errors import Mismatch, NoSpecs, SpecError, whole_number
from input_gen.formats.arrays.source import ArraySource
from input_gen.generator import BuiltInGenerator
from input_gen.registry import register
from input_gen.specs import dtypes
from input_gen.specs.casting import cast, numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec, example_shape, is_image, is_mask

_LONGEST_AXIS = 8
_LONGEST_IMAGE_SIDE = 32

_Maker = Callable[[np.random.Generator], np.ndarray]
"""Makes one example's value of a feature."""


class _MadeRows(ArraySource):
    """Python makes each, so more threads would only take the GIL from each other."""

    @property
    def is_slow_to_fetch(self) -> bool:
        return True

    @property
    def executor(self) -> Executor:
        return Executor(0)


class _Synthetic(BuiltInGenerator):
    def __init__(self, size: int, **options: Any) -> None:
        super().__init__(**options)
        self.size = whole_number("size", size, least=1)

    @abc.abstractmethod
    def _maker(self, spec: FeatureSpec) -> _Maker: ...

    def make_source(self, mode: str) -> Source:
        def no_specs() -> NoReturn:
            raise NoSpecs(f"{type(self).__name__} needs feature_spec, or a model that has one.")

        schema = self._schema(mode, no_specs)

        makers = {key: self._maker(spec) for key, spec in schema.specs.items()}

        def take(rows: np.ndarray) -> dict[str, list[np.ndarray]]:
            # A generator for each row makes it the same in whichever batch it lands.
            randoms = [np.random.default_rng((self.seed, row)) for row in rows.tolist()]
            return {key: list(map(make, randoms)) for key, make in makers.items()}

        return _MadeRows(take, self.size, schema, mode)


@register("random")
class RandomInputGenerator(_Synthetic):
    """Generates random examples from specs alone, to try a model without data.

    Floats lie in [0, 1), and integer pixels span their dtype's range. Other integers are 0 or 1, so
    that they are valid as class ids. The specs are the generator's own or the model's.

    Args:
        size: The number of examples in one pass.
        **options: See `InputGenerator`.
    """

    def __init__(self, *, size: int = 1000, **options: Any) -> None:
        super().__init__(size, **options)

    def _maker(self, spec: FeatureSpec) -> _Maker:
        axes = _axes(spec)
        dtype = numpy_dtype(spec.dtype)
        is_text = spec.dtype == dtypes.string
        is_real = spec.dtype.is_floating or spec.dtype.is_complex
        stop = 2  # 0 and 1 are valid as any class id or embedding row.
        is_pixels = is_image(spec) or (spec.dtype == dtypes.uint8 and len(spec.shape) > 1)
        if is_pixels and not (is_mask(spec) or is_real or is_text):
            stop = spec.dtype.max + 1

        def make(random: np.random.Generator) -> np.ndarray:
            shape = [size or random.integers(1, most + 1) for size, most in axes]
            if is_text:
                return cast(random.integers(0, 100, shape).astype(str), dtypes.string, "")
            if is_real:
                return np.asarray(random.random(shape), dtype)
            return np.asarray(random.integers(0, stop, shape), dtype)

        return make


@register("constant")
class ConstantInputGenerator(_Synthetic):
    """Generates examples from specs alone, with every tensor filled with one value.

    Args:
        constant_value: The value to fill with. Every spec's dtype must be able to represent it.
        size: The number of examples in one pass.
        **options: See `InputGenerator`.
    """

    def __init__(self, constant_value: Any, *, size: int = 1000, **options: Any) -> None:
        super().__init__(size, **options)
        self.constant_value = constant_value

    def _maker(self, spec: FeatureSpec) -> _Maker:
        value = self.constant_value
        if spec.dtype == dtypes.string and not isinstance(value, bytes):
            value = str(value)
        try:
            value = cast(value, spec.dtype, str(spec.name))
        except Mismatch as fault:
            raise SpecError(str(fault.at("constant_value"))) from None
        filled = np.broadcast_to(value, [size or most for size, most in _axes(spec)])
        return lambda _: filled


def _axes(spec: FeatureSpec) -> list[tuple[int | None, int]]:
    """Each axis's size, and the most that it may be if it varies."""
    shape = list(example_shape(spec))
    most = [_LONGEST_AXIS] * len(shape)
    if is_image(spec):
        shape[-1] = shape[-1] or 3
        most[-3:-1] = [_LONGEST_IMAGE_SIDE] * 2
    limits = spec.max_shape or most
    return [(size, limit or usual) for size, limit, usual in zip(shape, limits, most, strict=True)]
