"""The hand-written pipelines. Each shuffles, repeats, and yields what input-gen yields."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from benchmarks.data import COUNTS, ID_KEYS, TAXI

AUTOTUNE = tf.data.AUTOTUNE
Dataset: TypeAlias = tf.data.Dataset
IMAGE_AND_LABEL = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}
TEXT_ID, INT_ID = tf.io.FixedLenFeature([], tf.string, ""), tf.io.FixedLenFeature([], tf.int64, 0)
_CLICK_DEFAULTS = {
    "label": np.zeros(0, np.int64),
    **dict.fromkeys(COUNTS, np.int64(0)),
    **dict.fromkeys(ID_KEYS, ""),
}
_SHUFFLED = 10_240


def scale(features: Any, labels: Any) -> tuple[Any, Any]:
    return {key: tf.cast(x, tf.float32) / 255 for key, x in features.items()}, labels


def shuffled_records(pattern: str, *, compression: str = "", shuffled: int = _SHUFFLED) -> Dataset:
    """On a local disk, reading files in turn is faster than reading them in parallel."""
    files = Dataset.list_files(pattern).repeat()
    records = files.interleave(lambda path: tf.data.TFRecordDataset(path, compression), 10)
    return records.shuffle(shuffled)


def parsed(
    pattern: str,
    batch_size: int,
    parse: Callable[..., Any],
    read: Callable[..., Dataset],
    *,
    wide: bool,
) -> Dataset:
    """With `wide`, each core has a stream that reads, shuffles and parses, as on a large host."""

    def batches(files: int) -> Dataset:
        records = Dataset.list_files(pattern).repeat().interleave(read, files)
        return records.shuffle(_SHUFFLED).batch(batch_size, True)

    if not wide:
        return batches(10).map(parse, AUTOTUNE).prefetch(AUTOTUNE)
    from input_gen.engine.machine import cores  # The release has it elsewhere.

    streams = Dataset.range(cores()).interleave(
        lambda _: batches(4).map(parse), cores(), num_parallel_calls=cores(), deterministic=False
    )
    return streams.prefetch(AUTOTUNE)


def raw(pattern: str, batch_size: int, *, wide: bool = False) -> Dataset:
    def parse(records: tf.Tensor) -> Any:
        found = tf.io.parse_example(records, IMAGE_AND_LABEL)
        images = tf.reshape(tf.io.decode_raw(found.pop("image"), tf.uint8), [-1, 28, 28, 1])
        return scale({"image": images}, found)

    return parsed(pattern, batch_size, parse, tf.data.TFRecordDataset, wide=wide)


def tabular(pattern: str, batch_size: int) -> Dataset:
    features = {
        key: tf.io.FixedLenFeature([], spec.dtype, spec.default) for key, spec in TAXI.items()
    }
    batches = shuffled_records(pattern).batch(batch_size, True)
    return batches.map(lambda x: tf.io.parse_example(x, features), AUTOTUNE).prefetch(AUTOTUNE)


def clicks(
    pattern: str,
    batch_size: int,
    kind: Any = TEXT_ID,
    *,
    compression: str = "",
    in_memory: bool = False,
    wide: bool = False,
) -> Dataset:
    """`kind` says how to parse the ids. With `in_memory`, the same few batches are parsed again."""
    counts = dict.fromkeys(COUNTS, tf.io.FixedLenFeature([], tf.int64, 0))
    features = {**dict.fromkeys(ID_KEYS, kind), **counts, "label": IMAGE_AND_LABEL["label"]}

    def parse(records: tf.Tensor) -> Any:
        found = tf.io.parse_example(records, features)
        return found, {"label": found.pop("label")}

    if in_memory:
        batches = shuffled_records(pattern).batch(batch_size, True).take(32).cache().repeat()
        return batches.map(parse, AUTOTUNE).prefetch(AUTOTUNE)
    read = functools.partial(tf.data.TFRecordDataset, compression_type=compression)
    return parsed(pattern, batch_size, parse, read, wide=wide)


def decode_csv(pattern: str, batch_size: int, *, wide: bool = False) -> Dataset:
    def parse(lines: tf.Tensor) -> Any:
        # The files have no quotes, and an expert would say so.
        cells = tf.io.decode_csv(lines, list(_CLICK_DEFAULTS.values()), use_quote_delim=False)
        found = dict(zip(_CLICK_DEFAULTS, cells, strict=True))
        return found, {"label": found.pop("label")}

    return parsed(
        pattern, batch_size, parse, lambda x: tf.data.TextLineDataset(x).skip(1), wide=wide
    )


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


def each(
    pattern: str,
    decode: Callable[[tf.Tensor], tf.Tensor],
    batch_size: int,
    *,
    shuffled: int = _SHUFFLED,
) -> Dataset:
    def parse(record: tf.Tensor) -> Any:
        found = tf.io.parse_single_example(record, IMAGE_AND_LABEL)
        return {"image": decode(found.pop("image"))}, found

    return shuffled_records(pattern, shuffled=shuffled).map(parse, AUTOTUNE).batch(batch_size, True)


def png_each(pattern: str, batch_size: int) -> Dataset:
    return (
        each(pattern, lambda data: tf.io.decode_png(data, 1), batch_size)
        .map(scale, AUTOTUNE)
        .prefetch(AUTOTUNE)
    )


def png_cached(pattern: str, batch_size: int) -> Dataset:
    def decode(record: tf.Tensor) -> Any:
        found = tf.io.parse_single_example(record, IMAGE_AND_LABEL)
        return {"image": tf.io.decode_png(found.pop("image"), 1)}, found

    images = tf.data.TFRecordDataset(tf.io.gfile.glob(pattern)).map(decode, AUTOTUNE).cache()
    batches = images.repeat().shuffle(_SHUFFLED).batch(batch_size, True)
    return batches.map(scale, AUTOTUNE).prefetch(AUTOTUNE)


def tfds_load(folder: Any, batch_size: int) -> Dataset:
    import tensorflow_datasets as tfds

    examples = tfds.load(
        "fashion", split="train", data_dir=folder.parents[1], shuffle_files=True, download=False
    )
    batches = examples.repeat().shuffle(_SHUFFLED).batch(batch_size, True)
    return batches.map(
        lambda x: scale({"image": x["image"]}, {"label": x["label"]}), AUTOTUNE
    ).prefetch(AUTOTUNE)


def own_shapes(pattern: str, batch_size: int) -> Dataset:
    def parse(record: tf.Tensor) -> Any:
        found = tf.io.parse_single_example(
            record, {**IMAGE_AND_LABEL, "image_shape": tf.io.FixedLenFeature([3], tf.int64)}
        )
        image = tf.reshape(
            tf.io.decode_raw(found.pop("image"), tf.float32), found.pop("image_shape")
        )
        return {"image": image}, found

    examples = shuffled_records(pattern).map(parse, AUTOTUNE)
    return examples.padded_batch(batch_size, drop_remainder=True).prefetch(AUTOTUNE)


def batched_in_python(examples: Callable[[], Iterator[Any]], batch_size: int) -> Dataset:
    """`from_generator` is slow for each element, so Python shuffles and stacks the examples."""

    def batches() -> Iterator[Any]:
        stream = itertools.chain.from_iterable(examples() for _ in itertools.count())
        while window := list(itertools.islice(stream, _SHUFFLED)):
            images = np.array([features["image"] for features, _ in window])
            labels = np.array([labels["label"] for _, labels in window])
            for rows in np.random.permutation(len(window)).reshape(-1, batch_size):
                yield {"image": images[rows]}, {"label": labels[rows]}

    signature = (
        {"image": tf.TensorSpec((batch_size, 28, 28, 1), tf.uint8)},
        {"label": tf.TensorSpec([batch_size], tf.int64)},
    )
    stacked = Dataset.from_generator(batches, output_signature=signature)
    return stacked.map(scale, AUTOTUNE).prefetch(AUTOTUNE)


def gather(images: np.ndarray, labels: np.ndarray, batch_size: int) -> Dataset:
    tensors = tf.constant(images), tf.constant(labels)

    def take(rows: tf.Tensor) -> Any:
        return scale({"image": tf.gather(tensors[0], rows)}, {"label": tf.gather(tensors[1], rows)})

    return _shuffled_numbers(len(labels), batch_size).map(take, AUTOTUNE).prefetch(AUTOTUNE)
