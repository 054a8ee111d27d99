"""What the first bytes of an encoded image tell, read inside the graph."""

from __future__ import annotations

from input_gen.engine.images.headers import JPEG_MAGIC
from input_gen.lazy import tf


def is_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.strings.substr(encoded, 0, len(JPEG_MAGIC)), JPEG_MAGIC)


def sizes_of(encoded: tf.Tensor) -> tf.Tensor:
    """`[images, 2]`: the heights and widths that their headers give."""

    def size_of(image: tf.Tensor) -> tf.Tensor:
        def of_png() -> tf.Tensor:
            sizes = tf.strings.substr(image, 16, 8)
            return tf.io.decode_raw(sizes, tf.int32, little_endian=False)[::-1]

        return tf.cond(is_jpeg(image), lambda: tf.io.extract_jpeg_shape(image)[:2], of_png)

    return tf.map_fn(size_of, encoded, fn_output_signature=tf.TensorSpec([2], tf.int32))
