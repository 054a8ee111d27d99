"""The hand-written pipelines. Each shuffles, repeats, and yields what input-gen yields."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from benchmarks.data import COUNTS, ID_KEYS, TAXI

AUTOTUNE = tf.data.AUTOTUNE
Dataset: TypeAlias = tf.data.Dataset
_IMAGE_AND_LABEL = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}
TEXT_ID, INT_ID = tf.io.FixedLenFeature([], tf.string, ""), tf.io.FixedLenFeature([], tf.int64, 0)
_CLICK_DEFAULTS = {
    "label": np.zeros(0, np.int64),
    **dict.fromkeys(COUNTS, np.int64(0)),
    **dict.fromkeys(ID_KEYS, ""),
}
CROP_AREA = 280 * 280 / (500 * 375)


def scale(features: Any, labels: Any) -> tuple[Any, Any]:
    return {key: tf.cast(x, tf.float32) / 255 for key, x in features.items()}, labels


def shuffled_records(pattern: str, *, parallel: bool = False, compression: str = "") -> Dataset:
    """Reading in turn is the faster on a local disk, so all but the guide's do that."""
    files = Dataset.list_files(pattern).repeat()
    records = files.interleave(
        lambda path: tf.data.TFRecordDataset(path, compression),
        10,
        num_parallel_calls=AUTOTUNE if parallel else None,
    )
    return records.shuffle(10_240)


def raw(pattern: str, batch_size: int, *, parallel: bool) -> Dataset:
    def parse(records: tf.Tensor) -> Any:
        found = tf.io.parse_example(records, _IMAGE_AND_LABEL)
        images = tf.reshape(tf.io.decode_raw(found.pop("image"), tf.uint8), [-1, 28, 28, 1])
        return scale({"image": images}, found)

    return (
        shuffled_records(pattern, parallel=parallel)
        .batch(batch_size, True)
        .map(parse, AUTOTUNE)
        .prefetch(AUTOTUNE)
    )


def read_only(pattern: str, batch_size: int) -> Dataset:
    files = Dataset.list_files(pattern).repeat()
    return files.interleave(
        lambda path: tf.data.TFRecordDataset(path).batch(batch_size, True), 2, num_parallel_calls=2
    )


def tabular(pattern: str, batch_size: int) -> Dataset:
    features = {
        key: tf.io.FixedLenFeature([], spec.dtype, spec.default) for key, spec in TAXI.items()
    }
    threads = {"reader_num_threads": AUTOTUNE, "parser_num_threads": AUTOTUNE}
    return tf.data.experimental.make_batched_features_dataset(
        pattern, batch_size, features, **threads
    )


def clicks(pattern: str, batch_size: int, kind: Any = TEXT_ID, *, compression: str = "") -> Dataset:
    """`kind` says how to parse the ids."""
    counts = dict.fromkeys(COUNTS, tf.io.FixedLenFeature([], tf.int64, 0))
    features = {**dict.fromkeys(ID_KEYS, kind), **counts, "label": _IMAGE_AND_LABEL["label"]}

    def parse(records: tf.Tensor) -> Any:
        found = tf.io.parse_example(records, features)
        return found, {"label": found.pop("label")}

    records = shuffled_records(pattern, compression=compression)
    return records.batch(batch_size, True).map(parse, AUTOTUNE).prefetch(AUTOTUNE)


def decode_csv(pattern: str, batch_size: int) -> Dataset:
    def parse(lines: tf.Tensor) -> Any:
        # The files have no quotes, and an expert would say so.
        cells = tf.io.decode_csv(lines, list(_CLICK_DEFAULTS.values()), use_quote_delim=False)
        found = dict(zip(_CLICK_DEFAULTS, cells, strict=True))
        return found, {"label": found.pop("label")}

    files = Dataset.list_files(pattern).repeat()
    lines = files.interleave(lambda path: tf.data.TextLineDataset(path).skip(1), 10)
    return lines.shuffle(10_240).batch(batch_size, True).map(parse, AUTOTUNE).prefetch(AUTOTUNE)


def make_csv_dataset(pattern: str, batch_size: int) -> Dataset:
    batches = tf.data.experimental.make_csv_dataset(
        pattern,
        batch_size,
        column_defaults=[tf.reshape(each, [-1]) for each in _CLICK_DEFAULTS.values()],
        label_name="label",
        use_quote_delim=False,
        num_parallel_reads=2,
    )
    return batches.map(lambda features, label: (features, {"label": label}))


def ragged_gather(lists: list[np.ndarray], batch_size: int) -> Dataset:
    ragged = tf.RaggedTensor.from_row_lengths(np.concatenate(lists), list(map(len, lists)))
    batches = _shuffled_numbers(len(lists), batch_size)
    padded = batches.map(lambda rows: {"tokens": tf.gather(ragged, rows).to_tensor()}, AUTOTUNE)
    return padded.prefetch(AUTOTUNE)


def _shuffled_numbers(count: int, batch_size: int) -> Dataset:
    def epoch(_: tf.Tensor) -> Dataset:
        order = tf.random.shuffle(tf.range(count))[: count // batch_size * batch_size]
        return Dataset.from_tensor_slices(tf.reshape(order, [-1, batch_size]))

    return Dataset.counter().flat_map(epoch)


def each(pattern: str, decode: Callable[[tf.Tensor], tf.Tensor], batch_size: int) -> Dataset:
    def parse(record: tf.Tensor) -> Any:
        found = tf.io.parse_single_example(record, _IMAGE_AND_LABEL)
        return {"image": decode(found.pop("image"))}, found

    return shuffled_records(pattern).map(parse, AUTOTUNE).batch(batch_size, True)


def png_each(pattern: str, batch_size: int) -> Dataset:
    return (
        each(pattern, lambda data: tf.io.decode_png(data, 1), batch_size)
        .map(scale, AUTOTUNE)
        .prefetch(AUTOTUNE)
    )


def tfds_load(folder: Any, batch_size: int) -> Dataset:
    import tensorflow_datasets as tfds

    examples = tfds.load(
        "fashion", split="train", data_dir=folder.parents[1], shuffle_files=True, download=False
    )
    batches = examples.repeat().shuffle(10_240).batch(batch_size, True)
    return batches.map(
        lambda x: scale({"image": x["image"]}, {"label": x["label"]}), AUTOTUNE
    ).prefetch(AUTOTUNE)


def _random_box(data: tf.Tensor) -> tf.Tensor:
    room = tf.cast(tf.io.extract_jpeg_shape(data)[:2] - 280, tf.float32)
    return tf.concat([tf.cast(tf.random.uniform([2]) * room, tf.int32), [280, 280]], axis=0)


def jpeg_whole(pattern: str, batch_size: int) -> Dataset:
    def decode(data: tf.Tensor) -> tf.Tensor:
        crop = tf.image.random_crop(tf.io.decode_jpeg(data, 3), [280, 280, 3])
        return tf.image.resize(crop, [224, 224]) / 255

    return each(pattern, decode, batch_size).prefetch(AUTOTUNE)


def jpeg_decode_only(pattern: str, batch_size: int) -> Dataset:
    return each(
        pattern, lambda x: tf.io.decode_and_crop_jpeg(x, _random_box(x), 3), batch_size
    ).prefetch(AUTOTUNE)


def own_shapes(pattern: str, batch_size: int) -> Dataset:
    def parse(record: tf.Tensor) -> Any:
        found = tf.io.parse_single_example(
            record, {**_IMAGE_AND_LABEL, "image_shape": tf.io.FixedLenFeature([3], tf.int64)}
        )
        image = tf.reshape(
            tf.io.decode_raw(found.pop("image"), tf.float32), found.pop("image_shape")
        )
        return {"image": image}, found

    examples = shuffled_records(pattern).map(parse, AUTOTUNE)
    return examples.padded_batch(batch_size, drop_remainder=True).prefetch(AUTOTUNE)


def zipped_generators(images: np.ndarray, labels: np.ndarray, batch_size: int) -> Dataset:
    def stream(array: np.ndarray) -> Dataset:
        def rows() -> Iterator[Any]:
            yield from array

        return Dataset.from_generator(
            rows, output_signature=tf.TensorSpec(array.shape[1:], array.dtype)
        )

    pairs = Dataset.zip(({"image": stream(images)}, {"label": stream(labels)}))
    return (
        pairs.repeat()
        .shuffle(10_240)
        .batch(batch_size, True)
        .map(scale, AUTOTUNE)
        .prefetch(AUTOTUNE)
    )


def slices(images: np.ndarray, labels: np.ndarray, batch_size: int) -> Dataset:
    examples = Dataset.from_tensor_slices(({"image": images}, {"label": labels})).shuffle(
        len(labels)
    )
    return examples.repeat().batch(batch_size, True).map(scale, AUTOTUNE).prefetch(AUTOTUNE)


def gather(images: np.ndarray, labels: np.ndarray, batch_size: int) -> Dataset:
    tensors = tf.constant(images), tf.constant(labels)

    def take(rows: tf.Tensor) -> Any:
        return scale({"image": tf.gather(tensors[0], rows)}, {"label": tf.gather(tensors[1], rows)})

    return _shuffled_numbers(len(labels), batch_size).map(take, AUTOTUNE).prefetch(AUTOTUNE)
