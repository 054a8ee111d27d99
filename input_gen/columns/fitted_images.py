"""Decodes images for a spec with a `fit`: only as much of each as its box needs, and resized."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from input_gen.base.lazy import tf
from input_gen.base.machine import cores
from input_gen.columns import fitting
from input_gen.columns.fitting import Decoding
from input_gen.columns.headers import is_jpeg, sizes_of
from input_gen.columns.kept_pixels import KeptPixels
from input_gen.columns.reduced_scale import decode_reduced, halvings
from input_gen.columns.resizing import box_of, resize_into
from input_gen.columns.stacking import stack_each
from input_gen.runtime import callbacks
from input_gen.runtime.buffers import lent, unfilled_batch
from input_gen.specs.feature_spec import FeatureSpec

Decode = Callable[["tf.Tensor"], "tf.Tensor"]

_JPEGS_IN_A_CALL = 32, 4  # A call holds the GIL as long as resizing a dozen images does.


def decode_and_fit(
    encoded: tf.Tensor, spec: FeatureSpec, how: Decoding, decode: Decode, pixel: tf.DType
) -> tf.Tensor:
    """`decode` gives a whole image of either format, in the dtype `pixel`."""
    images = _Images(encoded, spec, how, decode, pixel)
    item = tf.TensorSpec(spec.shape[-3:], tf.float32 if spec.dtype.is_floating else pixel)
    if how.options.in_python and not getattr(spec.fit, "antialias", False):
        return tf.cast(_ResizedInPython(images, item).batch(how.options.kept), spec.dtype)

    def fit(row: tf.Tensor) -> tf.Tensor:
        # Scaled here, while the pixels are in the processor's cache.
        return fitting.scaled(fitting.resize(images.box(row), spec, item.dtype), pixel, spec)

    return stack_each(fit, tf.size(encoded), tf.TensorSpec(item.shape, spec.dtype), how.options)


class _Images:
    """Encoded images, and the ways to decode the one in some row.

    Attributes:
        manner: All that decides an image's pixels, apart from its bytes.
        are_reduced: Which boxes are decoded at a reduced scale.
        are_cropped_jpegs: Which others can be decoded without the rest of their image.
    """

    def __init__(
        self, encoded: tf.Tensor, spec: FeatureSpec, how: Decoding, decode: Decode, pixel: tf.DType
    ) -> None:
        self.encoded, self._spec, self._decode = encoded, spec, decode
        # Smoothing the colour planes is not worth its time under a random crop.
        self._channels, self._smooth = spec.shape[-1], how.draws is None
        self.manner = (self._channels, self._smooth, pixel.name)
        self.has_jpeg_ops = pixel == tf.uint8 and self._channels != 4
        kept = how.options.kept if how.options.in_python else None
        sizes = self._sizes_with(kept) if kept else sizes_of(encoded)
        self.boxes = fitting.crop_boxes(sizes, spec, how.draws)
        are_jpegs = is_jpeg(encoded) & self.has_jpeg_ops
        self._halvings = halvings(self.boxes, spec)
        self.are_reduced = are_jpegs & (self._halvings > 0)
        self.are_cropped_jpegs = are_jpegs & ~self.are_reduced

    @functools.cached_property
    def digests(self) -> tf.Tensor:
        return tf.bitcast(tf.fingerprint(self.encoded), tf.int64)

    def box(self, row: tf.Tensor) -> tf.Tensor:
        image, box = tf.gather(self.encoded, row), tf.gather(self.boxes, row)

        def of_the_whole() -> tf.Tensor:
            return fitting.crop(self._decode(image), box)

        def reduced() -> tf.Tensor:
            halved = tf.gather(self._halvings, row)
            return decode_reduced(image, box, halved, self._spec, smooth=self._smooth)

        def otherwise() -> tf.Tensor:
            return tf.cond(tf.gather(self.are_reduced, row), reduced, of_the_whole)

        if not self.has_jpeg_ops:
            return of_the_whole()
        cropped = functools.partial(self._cropped_jpeg, image, box)
        return tf.cond(tf.gather(self.are_cropped_jpegs, row), cropped, otherwise)

    def cropped_jpegs(self, rows: tf.Tensor) -> list[tf.Tensor]:
        columns = (tf.unstack(tf.gather(each, rows)) for each in (self.encoded, self.boxes))
        return list(map(self._cropped_jpeg, *columns))

    def whole(self, row: tf.Tensor) -> tf.Tensor:
        """The image that `box` gives a part of, unless it is reduced."""
        image = tf.gather(self.encoded, row)
        if not self.has_jpeg_ops:
            return self._decode(image)
        return tf.io.decode_jpeg(image, self._channels, fancy_upscaling=self._smooth)  # Or PNG.

    def _sizes_with(self, kept: KeptPixels) -> tf.Tensor:
        """Headers are read one at a time, so those of kept images are left unread."""
        manner = self.manner

        def look_up(digests: np.ndarray) -> np.ndarray:
            found = (kept.images.get((digest, manner)) for digest in digests.tolist())
            return np.array([(0, 0) if x is None else x.shape[:2] for x in found], np.int32)

        sizes = callbacks.numpy_function(look_up, [self.digests], tf.int32, is_pure=True)
        new = tf.where(tf.equal((sizes := tf.reshape(sizes, [-1, 2]))[:, 0], 0))
        return tf.tensor_scatter_nd_update(sizes, new, sizes_of(tf.gather_nd(self.encoded, new)))

    def _cropped_jpeg(self, image: tf.Tensor, box: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_and_crop_jpeg(image, box, self._channels, fancy_upscaling=self._smooth)


class _ResizedInPython:
    """The graph decodes each box, and Python resizes it straight into its row of the batch."""

    def __init__(self, images: _Images, item: tf.TensorSpec) -> None:
        self._images, self._loan = images, unfilled_batch(tf.size(images.encoded), item)
        self._written = tf.constant(0)

    def batch(self, kept: KeptPixels | None) -> tf.Tensor:
        images = self._images
        rows = self._from_kept(kept) if kept else tf.range(tf.size(images.encoded))
        if images.has_jpeg_ops:
            are_plain = tf.gather(images.are_cropped_jpegs, rows)
            others, plain = tf.dynamic_partition(rows, tf.cast(are_plain, tf.int32), 2)
            for width in _JPEGS_IN_A_CALL:
                plain, in_groups = tf.split(plain, [tf.size(plain) % width, -1])
                self._write(_resize, in_groups, width, images.cropped_jpegs)
            rows = tf.concat([others, plain], axis=0)
        self._write(_resize, rows, 1, lambda row: [images.box(tf.squeeze(row))])
        # The slice waits for every write. The graph's optimizer would drop a reshape or a control
        # dependency, and the writes with it.
        return self._loan.batch[: self._written]

    def _from_kept(self, kept: KeptPixels) -> tf.Tensor:
        """Fills the rows whose images are kept, or can be now. Returns the others."""
        images, manner, digests = self._images, self._images.manner, self._images.digests

        def look_up(number: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
            new, others = [], []
            rows = enumerate(zip(*(each.tolist() for each in columns), strict=True))
            for row, (digest, box, is_reduced) in rows:
                if is_reduced:  # Its pixels depend on its box.
                    others.append(row)
                elif (pixels := kept.images.get((digest, manner))) is None:
                    new.append(row)
                else:  # A copy brings it into the processor's cache faster than resizing does.
                    resize_into(lent(number)[row], box_of(pixels, box).copy())
            if new and not kept.has_room():
                new, others = [], others + new
            return [np.array(new, np.int32), np.array(others, np.int32)]

        def keep(batch: np.ndarray, rows: list[int], *image: np.ndarray) -> None:
            pixels, digest, box = image
            kept.images[int(digest), manner] = pixels.copy()
            _resize(batch, rows, box_of(pixels, box.tolist()))

        def whole(rows: tf.Tensor) -> list[tf.Tensor]:
            row = tf.squeeze(rows)
            return [images.whole(row), tf.gather(digests, row), tf.gather(images.boxes, row)]

        inputs = [self._loan.number, digests, images.boxes, images.are_reduced]
        new, others = callbacks.numpy_function(look_up, inputs, [tf.int32] * 2, is_pure=True)
        self._written += tf.size(digests) - tf.size(new) - tf.size(others)
        self._write(keep, new, 1, whole)
        return tf.reshape(others, [-1])

    def _write(
        self,
        write: Callable[..., None],
        rows: tf.Tensor,
        width: int,
        decode: Callable[[tf.Tensor], Sequence[tf.Tensor]],
    ) -> None:
        """Calls `write` with the batch, `width` rows at a time, and what `decode` gives of them."""

        def call(number: np.ndarray, own: np.ndarray, *decoded: np.ndarray) -> np.int32:
            write(lent(number), own.tolist(), *decoded)
            return np.int32(width)

        def turn(begun: tf.Tensor, ended: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            own = tf.gather(groups, begun)
            inputs = [self._loan.number, own, *decode(own)]
            more = callbacks.numpy_function(call, inputs, tf.int32, is_pure=True)
            return begun + 1, ended + tf.ensure_shape(more, [])

        groups = tf.reshape(rows, [-1, width])
        count = tf.shape(groups)[0]
        _, ended = tf.while_loop(lambda n, _: n < count, turn, (0, 0), parallel_iterations=cores())
        self._written += ended


def _resize(batch: np.ndarray, rows: list[int], *boxes: np.ndarray) -> None:
    for row, pixels in zip(rows, boxes, strict=True):
        resize_into(batch[row], pixels)
