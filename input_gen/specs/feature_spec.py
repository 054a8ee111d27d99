"""`FeatureSpec`: one example's tensor, and how it is stored."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from input_gen.base.errors import Mismatch, SpecError, unknown
from input_gen.specs.casting import cast, numpy_dtype
from input_gen.specs.fit import Fit, MaskOf

Shape = tuple[int | None, ...]

IMAGE_FORMATS = ("jpeg", "png")
WHOLE_RECORD = "record"
DENSE, SPARSE, RAGGED = LAYOUTS = ("dense", "sparse", "ragged")
_FORMATS = ("raw", *IMAGE_FORMATS, WHOLE_RECORD)
DAY, MICROSECOND = _TIME_UNITS = ("day", "microsecond")
_MOST_AXES = 16
_DTYPES = (
    *("bool", "string", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True, repr=False)
class FeatureSpec:
    """Describes one example's tensor. An impossible spec raises `SpecError` when it is made.

    Attributes:
        shape: Without the batch axis. `None` marks an axis that varies.
        dtype: A TensorFlow or NumPy dtype, or its name.
        name: The stored key; by default the `/`-joined path in the spec structure.
        data_format: `None` for a value list, `"raw"` for one bytes value, `"jpeg"`, `"png"`, or
            `"record"` for the whole record's bytes.
        default: The value for an example that lacks the feature; without it, it is required.
        pad_value: What fills varying axes; by default zero or the empty string.
        max_shape: The size that varying axes are padded to, in place of the batch's largest.
        truncate: Whether an example beyond `max_shape` is cut to it, and not an error. `True` cuts
            off the end, and `"start"` the start, which keeps a history's newest items.
        shape_key: The stored feature that holds each example's own shape.
        keep_shape: Whether batches also hold the unpadded shapes, as `<key>_shape`.
        is_sequence: Whether it is a `SequenceExample` feature list, with a time axis first.
        dataset_key: The member of a dataset map that holds it.
        fit: How an image of another size becomes `shape`.
        layout: How a batch holds axes that vary: `"dense"` pads them, `"sparse"` gives a
            `SparseTensor`, and `"ragged"` a `RaggedTensor`. For those two, absent means empty.
        convert: Whether an image may lose colour, alpha or depth to meet the spec.
        keep_box: Whether batches also hold the window that `fit` took, as `<key>_box`: its top,
            left, bottom and right, in shares of the stored image.
        time_unit: For a table's dates and times: `"day"` or `"microsecond"`, counted from 1970. By
            default a column of dates gives days, and one with times of day gives microseconds.
        keep_null: Whether batches also hold the bool `<key>_is_null`, which is true where the
            default was filled in.
    """

    shape: Shape
    dtype: tf.DType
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
        self._set("dtype", _as_dtype(self.dtype))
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
        """A copy with some fields changed."""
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


def can_keep_null(spec: FeatureSpec) -> bool:
    return takes_default(spec) and not spec.is_sequence


def as_layout(given: Any) -> str:
    for layout in LAYOUTS:
        if layout == str(given).lower():
            return layout
    raise SpecError(unknown("layout", given, LAYOUTS))


def stored_shape(spec: FeatureSpec) -> Shape:
    """The shape of one example, or of one step of a sequence, before any `fit`."""
    return (*spec.shape[:-3], None, None, spec.shape[-1]) if spec.fit else spec.shape


def example_shape(spec: FeatureSpec) -> Shape:
    """The shape of one unpadded example, with its time axis."""
    return (None, *spec.shape) if spec.is_sequence else spec.shape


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
    blank = b"" if spec.dtype == tf.string else 0
    return cast(blank if spec.pad_value is None else spec.pad_value, spec.dtype, "")


def default_value(spec: FeatureSpec) -> np.ndarray:
    """The default as a whole example, or step. A scalar fills it, with varying axes of one."""
    value = cast(() if spec.default is None else spec.default, spec.dtype, "")
    if not value.size:
        return np.zeros([size or 0 for size in spec.shape], numpy_dtype(spec.dtype))
    return value if value.ndim else np.broadcast_to(value, [size or 1 for size in spec.shape])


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


def _as_dtype(given: Any) -> tf.DType:
    try:
        dtype = tf.as_dtype({str: "string", bytes: "string"}.get(given, given))
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.name not in _DTYPES:
        raise SpecError(unknown("dtype", given, _DTYPES))
    return dtype


def _as_format(given: Any) -> str | None:
    if given is None:
        return None
    name = str(given).lower().replace("jpg", "jpeg")
    if name not in _FORMATS:
        raise SpecError(unknown("data_format", given, _FORMATS))
    return name


def _as_constant(field: str, given: Any, dtype: tf.DType) -> Any:
    """Plain nested tuples, so that specs can be hashed, compared and printed."""

    def freeze(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(freeze, value))
        return math.nan if value != value else value  # One NaN object keeps equal specs equal.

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
        if spec.shape or spec.dtype != tf.string or has_options:
            raise SpecError(
                "data_format='record' gives each record as one string, so write "
                "FeatureSpec((), 'string', data_format='record'), with no default or sequence."
            )
    if spec.data_format != "raw":
        return
    if spec.dtype == tf.string:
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
