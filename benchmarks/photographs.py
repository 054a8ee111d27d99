"""The rivals on photographs. Each takes a random square of a fixed area, and resizes it to 224²."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

import input_gen as ig
from benchmarks.baselines import AUTOTUNE, IMAGE_AND_LABEL, Dataset, each

BATCH_SIZE = 64
CROP_AREA = 280 * 280 / (500 * 375)

_SIZE = (224, 224)


def spec(dtype: str) -> ig.FeatureSpec:
    crop = ig.RandomResizedCrop((CROP_AREA, CROP_AREA), (1, 1))
    return ig.FeatureSpec((*_SIZE, 3), dtype, data_format="jpeg", fit=crop)


def side_of_a_crop(width: int, height: int) -> int:
    return round(math.sqrt(CROP_AREA * width * height))


def batch_size(side: int) -> int:
    """A round takes some dozens of batches, which would be minutes of large photographs."""
    return BATCH_SIZE if side < 1000 else 8


def fused(pattern: str, side: int, dtype: str, size: int | None = None) -> Dataset:
    return _each(pattern, side, lambda data: _resized(_decode_a_crop(data, side), dtype), size)


def decoding_alone(pattern: str, side: int) -> Dataset:
    """At the smallest scale that leaves enough pixels."""
    ratio = max(each for each in (1, 2, 4, 8) if side // each >= _SIZE[0])
    return _each(pattern, side, lambda data: _decode_a_crop(data, side, ratio))


def cached(pattern: str, side: int, count: int) -> Dataset:
    def decode(record: tf.Tensor) -> Any:
        found = tf.io.parse_single_example(record, IMAGE_AND_LABEL)
        return tf.io.decode_jpeg(found.pop("image"), 3), found

    def crop(image: tf.Tensor, labels: Any) -> Any:
        box = _random_box(tf.shape(image), side)
        pixels = tf.slice(image, [box[0], box[1], 0], [side, side, 3])
        return {"image": _resized(pixels, "uint8")}, labels

    images = tf.data.TFRecordDataset(tf.io.gfile.glob(pattern)).map(decode, AUTOTUNE).cache()
    crops = images.shuffle(count).repeat().map(crop, AUTOTUNE)
    return crops.batch(BATCH_SIZE, True).prefetch(AUTOTUNE)


def dali(pattern: str, index_of: Callable[[str], str]) -> Iterator[Any]:
    from nvidia.dali import fn, pipeline_def, tfrecord

    paths = sorted(tf.io.gfile.glob(pattern))
    features = {
        "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "label": tfrecord.FixedLenFeature((), tfrecord.int64, 0),
    }

    @pipeline_def(batch_size=BATCH_SIZE, num_threads=os.cpu_count(), device_id=None)
    def crops() -> Any:
        found = fn.readers.tfrecord(
            path=paths,
            index_path=list(map(index_of, paths)),
            features=features,
            random_shuffle=True,
        )
        pixels = fn.decoders.image_random_crop(
            found["image"],
            random_area=[CROP_AREA * 0.99, CROP_AREA * 1.01],
            random_aspect_ratio=[1, 1],
            use_fast_idct=True,
        )
        return fn.resize(pixels, size=_SIZE, antialias=False), found["label"]

    pipeline = crops()
    return (pipeline.run() for _ in itertools.count())


def _each(
    pattern: str, side: int, decode: Callable[[tf.Tensor], tf.Tensor], size: int | None = None
) -> Dataset:
    size = size or batch_size(side)
    return each(pattern, decode, size, shuffled=32 * size).prefetch(AUTOTUNE)


def _random_box(shape: tf.Tensor, side: int) -> tf.Tensor:
    room = tf.cast(shape[:2] - side, tf.float32)
    return tf.concat([tf.cast(tf.random.uniform([2]) * room, tf.int32), [side, side]], axis=0)


def _decode_a_crop(data: tf.Tensor, side: int, ratio: int = 1) -> tf.Tensor:
    box = _random_box(tf.io.extract_jpeg_shape(data), side)
    return tf.io.decode_and_crop_jpeg(data, box // ratio, 3, ratio, fancy_upscaling=False)


def _resized(pixels: tf.Tensor, dtype: str) -> tf.Tensor:
    image = tf.image.resize(pixels, _SIZE)
    return tf.cast(image, tf.uint8) if dtype == "uint8" else image / 255
