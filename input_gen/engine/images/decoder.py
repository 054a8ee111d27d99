"""`ImageDecoder`: decodes and fits all the images of one feature, on all cores.

It takes a `Varying`. For encoded images, that has their bytes and a count for each example. For
pixels that are yet to be fitted, it has their values and a shape for each image. A sequence, and a
list of pixel arrays, each add a level of groups.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.buffers import shareable
from input_gen.engine.columns import ops
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.columns.strings import Strings
from input_gen.engine.columns.values import with_default
from input_gen.engine.columns.varying import Varying, examples_of
from input_gen.engine.executor import Executor
from input_gen.engine.images import resizing, small_pngs
from input_gen.engine.images.codec import Undecodable
from input_gen.engine.images.headers import damaged
from input_gen.engine.images.kept_pixels import KeptPixels
from input_gen.engine.images.reader import ImageReader
from input_gen.errors import Mismatch
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import (
    FeatureSpec,
    can_be_empty,
    default_value,
    example_shape,
    has_default_for_empty_bytes,
    is_image,
    is_mask,
    takes_default,
)
from input_gen.specs.values import beyond_limits, no_values

_BYTES_WORTH_A_THREAD = 2**19
_WHOLE_WINDOW = np.array([0, 0, 1, 1], np.float32)


class Crops(NamedTuple):
    """How to crop some rows. The default takes the centre.

    Attributes:
        draws: The random numbers of each row. All its features and frames share them.
        kept: Where decoded images may be kept for later epochs.
    """

    draws: np.ndarray | None = None
    kept: KeptPixels | None = None


class Listed(NamedTuple):
    """A feature's images, once their headers are read. An *item* is an example, or one step.

    Attributes:
        images: For each, its bytes or its pixels.
        headers: For each, its `Header` if it is encoded and sound.
        counts: How many each item has.
        steps: For a sequence, how many items each row has.
        rows: The row of each image.
        is_default: Which images stand for one that is absent, and so are final as they are.
        faults: The first of each item that has any.
    """

    images: list[Any]
    headers: list[Any]
    counts: np.ndarray
    steps: np.ndarray | None
    rows: np.ndarray
    is_default: np.ndarray
    is_null: np.ndarray
    faults: dict[int, Mismatch]

    def lengths(self) -> np.ndarray:
        """Of each row's sequence, or else of its list."""
        if self.steps is None:
            return self.counts
        return self.steps

    def refuse(self, image: int, fault: Mismatch) -> None:
        item = int(np.searchsorted(np.cumsum(self.counts), image, "right"))
        self.faults.setdefault(item, fault)


class Decoded(NamedTuple):
    """A feature's column, and the first fault of each row that has any."""

    column: Any
    is_null: np.ndarray
    faults: dict[int, Mismatch]


def is_pending(spec: FeatureSpec) -> bool:
    """Whether what is stored for this spec needs an `ImageDecoder`."""
    return is_image(spec) or spec.fit is not None


class ImageDecoder:
    """`convert` is as for `ImageReader`.

    Attributes:
        is_small: Whether each row is one small image that is taken whole, as by `decode_small`.
    """

    def __init__(self, spec: FeatureSpec, *, convert: bool = False) -> None:
        self._spec = spec
        self._dtype = numpy_dtype(spec.dtype)
        self._shape: Any = spec.shape[-3:]
        self._reader = ImageReader(spec, convert=convert)
        default = default_value(spec)
        self._default = list(default) if len(spec.shape) == 4 else [default]
        is_plain = len(spec.shape) == 3 and not (spec.fit or None in example_shape(spec))
        is_shallow = spec.dtype == dtypes.uint8 or spec.dtype.is_floating
        size = math.prod(filter(None, spec.shape))
        self.is_small = is_plain and is_shallow and size <= small_pngs.MOST_VALUES

    def decode_small(self, stored: Stack) -> Decoded:
        column = stored.column
        if (
            len(stored.is_null)
            and isinstance(column.values, Strings)
            and (column.shapes == 1).all()
        ):
            pixels = self._reader.together(column.values)
            if pixels is not None:
                return Decoded(pixels.astype(self._dtype, copy=False), stored.is_null, {})
        return self.decode(self.listed(stored), Crops())

    def listed(self, stored: Stack) -> Listed:
        column = stored.column
        steps = column.groups[0] if self._spec.is_sequence else None
        faults: dict[int, Mismatch] = {}
        is_null = stored.is_null
        if isinstance(column.values, Strings):
            strings, counts = column.values, column.shapes[:, 0]
            if has_default_for_empty_bytes(self._spec):
                is_kept = strings.lengths > 0
                strings = strings[is_kept]
                counts = np.diff(offsets_of(is_kept)[offsets_of(counts)])
            if steps is None and not can_be_empty(self._spec):
                is_null = counts == 0
            images, counts, is_default = self._encoded(strings, counts, is_null, faults)
        else:
            images = examples_of(column._replace(groups=()))
            is_default = np.zeros(len(images), bool)
            counts = np.ones(len(images), np.int64)
            if len(self._spec.shape) == 4:
                counts = column.groups[-1]

        rows = np.arange(len(is_null))
        if steps is not None:
            rows = rows.repeat(steps)
        headers = [None] * len(images)
        listed = Listed(
            images, headers, counts, steps, rows.repeat(counts), is_default, is_null, faults
        )
        for at, image in enumerate(images):
            try:
                if type(image) is bytes:
                    listed.headers[at] = self._reader.header(image)
                elif not (image.size or is_default[at]):
                    raise Mismatch("shape", str(self._spec.name), "has no pixels to resize.")
            except Mismatch as fault:
                listed.refuse(at, fault)
                images[at] = None
        return listed

    def windows(self, listed: Listed, crops: Crops) -> np.ndarray:
        """The window that the fit takes of each row's first image. Without one, it is whole."""
        windows = whole_windows(len(listed.is_null))
        stored = np.flatnonzero(~listed.is_default)
        rows, firsts = np.unique(listed.rows[stored], return_index=True)
        sizes = _sizes_of(listed)
        boxes = self._boxes(listed, sizes, crops)
        windows[rows] = resizing.as_windows(boxes, sizes)[stored[firsts]]
        return windows

    def decode(self, listed: Listed, crops: Crops, windows: np.ndarray | None = None) -> Decoded:
        """`windows` are for a mask: those of its image."""
        if None in self._shape:
            items: Any = self._at_their_sizes(listed)
        else:
            items = self._at_one_size(listed, crops, windows)
        if len(self._spec.shape) == 4 and None in self._spec.shape:
            items = ops.grouped(items, listed.counts)
        elif len(self._spec.shape) == 4:
            items = ops.reshape(items, [-1, *self._spec.shape])
        if listed.steps is None:
            return Decoded(items, listed.is_null, listed.faults)

        offsets = offsets_of(listed.steps)
        faults: dict[int, Mismatch] = {}
        for item, fault in sorted(listed.faults.items()):
            row = int(np.searchsorted(offsets, item, "right")) - 1
            faults.setdefault(row, fault.at(f"step {item - offsets[row]}"))
        return Decoded(ops.grouped(items, listed.steps), listed.is_null, faults)

    def _encoded(
        self, strings: Strings, counts: np.ndarray, is_null: np.ndarray, faults: dict[int, Mismatch]
    ) -> tuple[list[Any], np.ndarray, np.ndarray]:
        """The images, each item's count, and which images are defaults."""
        spec = self._spec
        is_absent = counts == 0
        if can_be_empty(spec):
            is_absent = np.zeros_like(is_absent) if spec.is_sequence else is_null
        elif not takes_default(spec):
            faults.update({item: no_values(spec) for item in np.flatnonzero(is_absent).tolist()})
        numbers: Any = np.arange(len(strings))

        wanted = spec.shape[0] if len(spec.shape) == 4 else 1
        most = spec.max_shape and not spec.truncate and spec.max_shape[spec.is_sequence]
        if wanted is not None:
            is_odd = (counts != wanted) & ~is_absent
            for item in np.flatnonzero(is_odd).tolist():
                faults[item] = _wrong_count(counts[item], spec)
            numbers = numbers[~is_odd.repeat(counts)]
            counts = np.where(is_odd, 0, counts)
            is_absent = is_absent | is_odd
        elif most:
            for item in np.flatnonzero(counts > most).tolist():
                faults[item] = beyond_limits([int(counts[item])], spec)

        defaults = len(strings) + np.arange(len(self._default))
        numbers, counts = with_default(numbers, counts, is_absent, defaults)
        known = [*ops.as_objects(strings).tolist(), *self._default]
        return list(map(known.__getitem__, numbers.tolist())), counts, numbers >= len(strings)

    def _at_their_sizes(self, listed: Listed) -> Varying:
        nothing = np.zeros([size or 0 for size in self._shape], self._dtype)
        arrays = [nothing] * len(listed.images)

        def decode(at: int) -> None:
            pixels = self._reader.whole(listed.images[at], listed.headers[at])
            arrays[at] = self._reader.scaled(pixels)

        self._for_each(listed, decode, int(_sizes_of(listed).prod(axis=1).sum()))
        for at in np.flatnonzero(listed.is_default).tolist():
            arrays[at] = listed.images[at]
        shapes = np.array([each.shape for each in arrays], np.int64).reshape(-1, 3)
        values = shareable((shapes.prod(axis=1).sum(),), self._dtype)
        np.concatenate([nothing, *arrays], axis=None, out=values, casting="unsafe")
        return Varying(values, shapes)

    def _at_one_size(self, listed: Listed, crops: Crops, windows: Any) -> np.ndarray:
        spec = self._spec
        reader = self._reader
        images = listed.images
        headers = listed.headers
        result = shareable((len(images), *self._shape), self._dtype)

        def decode(at: int) -> None:
            result[at] = reader.scaled(reader.whole(images[at], headers[at]))

        def fit_mask(at: int) -> None:
            window = windows[listed.rows[at]]
            if headers[at]:
                result[at] = reader.mask(images[at], headers[at], window)
            else:
                result[at] = resizing.nearest(images[at], window, spec)

        def fit(boxes: list[list[int]], at: int) -> None:
            if headers[at]:
                smooth = crops.draws is None
                reader.fit_into(
                    result[at], images[at], headers[at], boxes[at], smooth=smooth, kept=crops.kept
                )
                return
            floats = resizing.resized_as_floats(resizing.box_of(images[at], boxes[at]), spec)
            if self._dtype.kind == "u":
                floats += np.float32(0.5)
            elif self._dtype.kind == "i":
                floats = floats.round()
            result[at] = floats

        if is_mask(spec):
            self._for_each(listed, fit_mask, result.nbytes)
        elif spec.fit:
            sizes = _sizes_of(listed)
            boxes = self._boxes(listed, sizes, crops).tolist()
            self._for_each(listed, functools.partial(fit, boxes), int(sizes.prod(axis=1).sum()))
        else:
            self._for_each(listed, decode, result.nbytes)
        for at in np.flatnonzero(listed.is_default).tolist():
            result[at] = images[at]
        return result

    def _boxes(self, listed: Listed, sizes: np.ndarray, crops: Crops) -> np.ndarray:
        draws = None if crops.draws is None else crops.draws[listed.rows]
        return resizing.crop_boxes(sizes, self._spec, draws)

    def _for_each(self, listed: Listed, decode: Callable[[int], None], size: int) -> None:
        """Calls `decode` with the number of each image that is stored and sound so far."""
        faults = {}

        def attempt(at: int) -> None:
            try:
                if listed.images[at] is not None:
                    decode(at)
            except Undecodable:
                faults[at] = damaged(listed.images[at], str(self._spec.name))
            except Mismatch as fault:
                faults[at] = fault

        numbers = np.flatnonzero(~listed.is_default).tolist()
        Executor().share("decode", attempt, numbers, size // _BYTES_WORTH_A_THREAD)
        for at, fault in sorted(faults.items()):
            listed.refuse(at, fault)


def whole_windows(rows: int) -> np.ndarray:
    return np.tile(_WHOLE_WINDOW, (rows, 1))


def _sizes_of(listed: Listed) -> np.ndarray:
    """`[images, 2]`. One that has a fault counts as a single pixel."""
    sizes = []
    for image, header in zip(listed.images, listed.headers, strict=True):
        if header:
            sizes.append((header.height, header.width))
        elif image is None:
            sizes.append((1, 1))
        else:
            sizes.append(image.shape[:2])
    return np.array(sizes, np.int64).reshape(-1, 2)


def _wrong_count(count: int, spec: FeatureSpec) -> Mismatch:
    problem = f"has {count} images, but its spec has shape {spec.shape}."
    return Mismatch("shape", str(spec.name), f"{problem} A list of images has a count axis first.")
