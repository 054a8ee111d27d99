"""`FeatureSpec`: one example's tensor, and how it is stored."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np

from input_gen.errors import Mismatch, SpecError, unknown
from input_gen.specs import dtypes
from input_gen.specs.casting import cast, numpy_dtype
from input_gen.specs.fit import Fit, MaskOf, RandomResizedCrop

Shape = tuple[int | None, ...]

IMAGE_FORMATS = ("jpeg", "png")
WHOLE_RECORD = "record"
DENSE, SPARSE, RAGGED = LAYOUTS = ("dense", "sparse", "ragged")
_FORMATS = ("raw", *IMAGE_FORMATS, WHOLE_RECORD)
DAY, MICROSECOND = _TIME_UNITS = ("day", "microsecond")
MICROSECONDS_IN_A_DAY = 86_400 * 10**6
_MOST_AXES = 16


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True, repr=False)
class FeatureSpec:
    """Describes one feature of an example: its shape, its dtype and how it is stored.

    An invalid combination of fields raises `SpecError` when the spec is created.

    Attributes:
        shape: The shape of one example, without the batch axis. `None` marks an axis of variable
            length.
        dtype: A TensorFlow or NumPy dtype, or its name.
        name: The key under which the feature is stored. By default it is the spec's key in the dict
            of specs, with nested keys joined by `/`.
        data_format: How the value is stored: `None` for a list of values, `"raw"` for an array's
            bytes, or `"jpeg"` or `"png"` for an encoded image. `"record"` gives the whole
            serialized record as a string.
        default: The value to use when an example lacks the feature. Without a default, the feature
            is required.
        pad_value: The value that pads variable-length axes; by default zero or the empty string.
        max_shape: The shape to pad to. By default a batch is padded to its largest example.
        truncate: Whether to cut an example that exceeds `max_shape`, instead of raising an error.
            `True` removes the end. `"start"` removes the start, which keeps the newest items of a
            history.
        shape_key: The name of another stored feature that holds each example's shape.
        keep_shape: Whether to add each example's unpadded shape to batches, as `<key>_shape`.
        is_sequence: Whether the feature is a feature list of a `SequenceExample`. If so, `shape`
            describes one step, and a time axis is added before it.
        dataset_key: For `DatasetMapInputGenerator`, the key of the set that holds the feature.
        fit: How to bring an image of another size to `shape`: a `Resize`, a `RandomResizedCrop` or
            a `MaskOf`.
        layout: How a batch represents variable-length axes. `"dense"` pads them, `"sparse"` gives a
            `SparseTensor`, and `"ragged"` gives a `RaggedTensor`. With the last two, a missing
            feature is read as empty.
        convert: Whether an image may lose colour, alpha or bit depth to match the spec.
        keep_box: Whether to add the crop that `fit` took to batches, as `<key>_box`. It holds the
            top, left, bottom and right edges, as fractions of the stored image's size.
        time_unit: The unit in which a table's dates and times are counted from 1970: `"day"` or
            `"microsecond"`. By default dates give days, and timestamps give microseconds.
        keep_null: Whether to add the bool `<key>_is_null` to batches. It is true where the value
            was missing and the default was used.
    """

    shape: Shape
    dtype: Any = dtypes.DTypeField()  # noqa: RUF009
    _: dataclasses.KW_ONLY
    name: str | None = None
    data_format: str | None = None
    default: Any = None
    pad_value: Any = None
    max_shape: Shape | None = None
    truncate: bool | str = False
    shape_key: str | None = None
    keep_shape: bool = False
    is_sequence: bool = False
    dataset_key: str | None = None
    fit: Fit | None = None
    layout: str = DENSE
    convert: bool = False
    keep_box: bool = False
    time_unit: str | None = None
    keep_null: bool = False

    def __post_init__(self) -> None:
        self._set("shape", _as_shape("shape", self.shape))
        self._set("data_format", _as_format(self.data_format))
        self._set("layout", as_layout(self.layout))
        if self.time_unit not in (None, *_TIME_UNITS):
            raise SpecError(unknown("time_unit", self.time_unit, _TIME_UNITS))
        for field in ("name", "shape_key", "dataset_key"):
            text = getattr(self, field)
            if text is not None and not (isinstance(text, str) and text):
                raise SpecError(f"{field} must be a string that is not empty, but it is {text!r}.")
        if self.max_shape is not None:
            limits = _as_shape("max_shape", self.max_shape)
            leaves_time_free = self.is_sequence and len(limits) == len(self.shape)
            self._set("max_shape", (None, *limits) if leaves_time_free else limits)
        for field in ("default", "pad_value"):
            self._set(field, _as_constant(field, getattr(self, field), self.dtype))
        checks = (_check_format, _check_image, _check_fit, _check_padding, _check_layout)
        for check in (*checks, _check_default):
            check(self)

    def replace(self, **changes: Any) -> "FeatureSpec":
        """Returns a copy of this spec with the given fields changed."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        options = "".join(f", {field}={value!r}" for field, value in set_options(self).items())
        return f"FeatureSpec({self.shape}, {self.dtype.name!r}{options})"

    def _set(self, field: str, value: Any) -> None:
        object.__setattr__(self, field, value)


def set_options(spec: FeatureSpec) -> dict[str, Any]:
    """The keyword fields that are not at their defaults."""
    values = ((field, getattr(spec, field.name)) for field in dataclasses.fields(spec)[2:])
    return {field.name: value for field, value in values if value is not field.default}


def is_image(spec: FeatureSpec) -> bool:
    return spec.data_format in IMAGE_FORMATS


def is_mask(spec: FeatureSpec) -> bool:
    return isinstance(spec.fit, MaskOf)


def holds_ids(spec: FeatureSpec) -> bool:
    """Whether it is a mask that gives the stored numbers as they are, and a palette's indices."""
    return is_mask(spec) and spec.dtype.is_integer and spec.shape[-1] == 1


def is_optional(spec: FeatureSpec) -> bool:
    """Whether an example may lack the feature."""
    return takes_default(spec) or (spec.is_sequence and spec.layout != DENSE)


def takes_default(spec: FeatureSpec) -> bool:
    """Whether `default_value` stands in for an example, or a step, that has no values."""
    is_one_image = is_image(spec) and (len(spec.shape) == 3 or spec.shape[0] is not None)
    may_be_empty = spec.layout != DENSE and None in spec.shape and not is_one_image
    return spec.default is not None or may_be_empty


def has_default_for_empty_bytes(spec: FeatureSpec) -> bool:
    """Whether an encoded image of no bytes is a missing one, as loggers write a dropped frame."""
    return is_image(spec) and len(spec.shape) == 3 and spec.default is not None


def can_be_empty(spec: FeatureSpec) -> bool:
    """Whether an empty stored list is a value of this spec, and not the lack of one."""
    if is_image(spec):
        return len(spec.shape) == 4 and spec.shape[0] is None
    return spec.data_format is None and None in stored_shape(spec)


def as_encoded(spec: FeatureSpec) -> FeatureSpec:
    """The spec that gives an example's stored images, or a step's, as a list of their bytes."""
    default = () if is_optional(spec) else None
    return FeatureSpec((None,), dtypes.string, name=spec.name, default=default)


def has_random_fit(spec: FeatureSpec) -> bool:
    return isinstance(spec.fit, RandomResizedCrop)


def can_keep_null(spec: FeatureSpec) -> bool:
    return takes_default(spec) and not spec.is_sequence


def as_layout(given: Any) -> str:
    for layout in LAYOUTS:
        if layout == str(given).lower():
            return layout
    raise SpecError(unknown("layout", given, LAYOUTS))


def stored_shape(spec: FeatureSpec) -> Shape:
    """The shape of one example, or of one step of a sequence, before any `fit`."""
    if spec.fit:
        return (*spec.shape[:-3], None, None, spec.shape[-1])
    return spec.shape


def example_shape(spec: FeatureSpec) -> Shape:
    """Returns the shape of one unpadded example, with a sequence's axis of steps."""
    if spec.is_sequence:
        return (None, *spec.shape)
    return spec.shape


def padded_shape(spec: FeatureSpec) -> Shape:
    """The static shape of one row of a batch."""
    return spec.max_shape or example_shape(spec)


def kept_parts(spec: FeatureSpec) -> tuple[slice, ...]:
    """For each axis of an example, the part that `truncate` keeps."""
    is_late = spec.truncate == "start"
    return tuple(slice(-x, None) if x and is_late else slice(x) for x in padded_shape(spec))


def unpadded(spec: FeatureSpec) -> FeatureSpec:
    """A spec that gives the same lists with their own values only."""
    if spec.layout != DENSE or None not in example_shape(spec) or is_image(spec):
        return spec
    return spec.replace(layout=RAGGED, pad_value=None)


def filler(spec: FeatureSpec) -> np.ndarray:
    """The scalar that pads this feature."""
    blank = b"" if spec.dtype == dtypes.string else 0
    return cast(blank if spec.pad_value is None else spec.pad_value, spec.dtype, "")


def default_value(spec: FeatureSpec) -> np.ndarray:
    """The default as a whole example, or step. A scalar fills it, with varying axes of one."""
    value = cast(() if spec.default is None else spec.default, spec.dtype, "")
    if not value.size:
        return np.zeros([size or 0 for size in spec.shape], numpy_dtype(spec.dtype))
    if value.ndim:
        return value
    return np.broadcast_to(value, [size or 1 for size in spec.shape])


def shape_fits(found: Sequence[int | None], wanted: Shape) -> bool:
    return len(found) == len(wanted) and all(
        want is None or size == want for size, want in zip(found, wanted, strict=True)
    )


def require_shallow(field: str, value: Any) -> None:
    level = [value]
    for _ in range(_MOST_AXES + 1):
        level = [item for each in level if isinstance(each, list | tuple) for item in each]
    if level:
        raise SpecError(
            f"The {field} has lists that nest over {_MOST_AXES} deep, which is the limit."
        )


def _as_shape(field: str, given: Any) -> Shape:
    try:
        sizes = tuple(None if size is None else size.__index__() for size in given)
    except (TypeError, AttributeError, ValueError):
        raise SpecError(
            f"{field} must be a tuple of sizes, such as (), (3,) or (None, 4), but it is {given!r}."
        ) from None
    if any(size is not None and size < 1 for size in sizes):
        raise SpecError(f"{field} {sizes} has a size below 1. Write None for an axis that varies.")
    if len(sizes) > _MOST_AXES:
        raise SpecError(f"{field} has {len(sizes)} axes, and the limit is {_MOST_AXES}.")
    return sizes


def _as_format(given: Any) -> str | None:
    if given is None:
        return None
    name = str(given).lower().replace("jpg", "jpeg")
    if name not in _FORMATS:
        raise SpecError(unknown("data_format", given, _FORMATS))
    return name


def _as_constant(field: str, given: Any, dtype: dtypes.DType) -> Any:
    """Plain nested tuples, so that specs can be hashed, compared and printed."""

    def freeze(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(freeze, value))
        # One NaN object keeps equal specs equal.
        if value != value:
            return math.nan
        return value

    if given is None:
        return None
    require_shallow(field, given)
    try:
        value = cast(given, dtype, field)
    except Mismatch as error:
        raise SpecError(f"The {field} {error.problem}") from None
    return freeze((value.astype(np.float64) if dtype.is_floating else value).tolist())


def _check_format(spec: FeatureSpec) -> None:
    if spec.data_format == WHOLE_RECORD:
        has_options = spec.is_sequence or spec.shape_key or spec.default is not None
        if spec.shape or spec.dtype != dtypes.string or has_options:
            raise SpecError(
                "data_format='record' gives each record as one string, so write "
                "FeatureSpec((), 'string', data_format='record'), with no default or sequence."
            )
    if spec.data_format != "raw":
        return
    if spec.dtype == dtypes.string:
        raise SpecError("data_format='raw' is for numbers. For bytes as they are, leave it out.")
    if spec.shape.count(None) > 1 and not spec.shape_key:
        raise SpecError(
            f"Raw bytes cannot tell the sizes of several varying axes in {spec.shape}. "
            "Name the stored feature that holds them with shape_key."
        )


def _check_image(spec: FeatureSpec) -> None:
    if not is_image(spec):
        return
    is_png = spec.data_format == "png"
    channels = (1, 3, 4) if is_png else (1, 3)
    if len(spec.shape) not in (3, 4) or spec.shape[-1] not in (None, *channels):
        raise SpecError(
            f"A {spec.data_format} spec needs the shape (height, width, channels), or (count, "
            f"height, width, channels) for a list, with channels in {channels}; got {spec.shape}."
        )
    integers: tuple[str, ...] = ("uint8", "uint16") if is_png else ("uint8",)
    integers += ("int32", "int64") if holds_ids(spec) else ()
    if not (spec.dtype.is_floating or spec.dtype.name in integers):
        raise SpecError(
            f"A {spec.data_format} image decodes to {', '.join(integers)} or floats in [0, 1], "
            f"not to {spec.dtype.name}."
        )
    if spec.shape_key:
        raise SpecError("An encoded image holds its own shape, so leave shape_key out.")


def _check_fit(spec: FeatureSpec) -> None:
    if spec.convert and len(spec.shape) not in (3, 4):
        raise SpecError(f"convert is for images, but the spec has the shape {spec.shape}.")
    if spec.fit is None:
        if spec.keep_box:
            raise SpecError("keep_box gives the window that a fit takes, so the spec needs a fit.")
        return
    if not isinstance(spec.fit, Fit):
        raise SpecError(
            f"fit must be Resize(), RandomResizedCrop() or MaskOf(key), but it is {spec.fit!r}."
        )
    ranks = (3, 4) if is_image(spec) else (3,)
    is_real = spec.dtype.is_floating or spec.dtype.is_integer
    if len(spec.shape) not in ranks or None in spec.shape[-3:] or not is_real:
        raise SpecError(
            "fit needs an image of numbers with a fixed (height, width, channels) to aim at, "
            f"but the spec is {spec.dtype.name} of shape {spec.shape}."
        )


def _check_padding(spec: FeatureSpec) -> None:
    if isinstance(spec.truncate, str) and spec.truncate != "start":
        raise SpecError(f"truncate must be True or 'start', not {spec.truncate!r}.")
    if isinstance(spec.pad_value, tuple):
        raise SpecError(f"pad_value must be one value, but it is {spec.pad_value!r}.")
    if spec.max_shape is None:
        if spec.truncate:
            raise SpecError("truncate=True needs a max_shape to cut to.")
    elif not shape_fits(spec.max_shape, example_shape(spec)):
        raise SpecError(
            f"max_shape {spec.max_shape} does not fit the shape {example_shape(spec)}: "
            "it needs the same axes, and the same size for each fixed one."
        )


def _check_layout(spec: FeatureSpec) -> None:
    if spec.layout == DENSE:
        return
    if None not in example_shape(spec):
        raise SpecError(
            f"layout={spec.layout!r} is for lists whose lengths vary, but the shape {spec.shape} "
            "is fixed. Write (None,), which also takes one value or none."
        )
    if spec.pad_value is not None:
        raise SpecError(f"layout={spec.layout!r} has no padding, so leave pad_value out.")


def _check_default(spec: FeatureSpec) -> None:
    if spec.keep_null and not can_keep_null(spec):
        raise SpecError(
            "keep_null tells where a default was filled in, so the spec needs a default, and "
            "cannot be a sequence."
        )
    if not isinstance(spec.default, tuple):
        return
    found = np.shape(spec.default)
    if not (shape_fits(found, spec.shape) or (0 in found and None in spec.shape)):
        raise SpecError(
            f"The default has shape {found}, but the spec has {spec.shape}. "
            "Give one value to fill it with, or an array of that shape."
        )
