"""Transforms and batching on token lists in record files, with their rivals."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from benchmarks import targets
from benchmarks.baselines import AUTOTUNE, Dataset, parsed, shuffled_records
from benchmarks.data import TOKENS, Data

BATCH_SIZE, ROW_LENGTH = 64, 512
BOUNDARIES = [16, 24, 32, 48, 64, 96, 128, 192, 256, 384]
ONE_LONG_EPOCH = 500
"""So many copies of the lists outlast a race."""
FILL_HEADER = ("batching", "places that hold a token")

_PARSED_TOGETHER, _BATCHES_FOR_A_FILL = 1024, 2048
_PADDED = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)


def ours(data: Data, *, copies: int | None = None, **options: Any) -> ig.InputGenerator:
    return ig.FilePatternInputGenerator(
        data.records("tokens", copies=copies), feature_spec=TOKENS, batch_size=BATCH_SIZE, **options
    )


def nine_in_ten(features: Any, labels: Any) -> tf.Tensor:
    return features["tokens"][:, 0] % 10 > 0


def with_ends(features: Any, labels: Any) -> Any:
    return {"tokens": tf.concat([[1], features["tokens"][:254], [2]], axis=0)}, labels


def padded(data: Data, *, wide: bool = False) -> Dataset:
    def parse(records: tf.Tensor) -> Any:
        return tf.io.parse_example(records, {"tokens": _PADDED})

    return parsed(data.records("tokens"), BATCH_SIZE, parse, tf.data.TFRecordDataset, wide=wide)


def bucket_by_sequence_length(data: Data) -> Dataset:
    sizes = [BATCH_SIZE] * (len(BOUNDARIES) + 1)
    lists = _lists(data).map(lambda tokens: {"tokens": tokens}, AUTOTUNE)
    batches = lists.bucket_by_sequence_length(
        lambda features: tf.size(features["tokens"]), BOUNDARIES, sizes, drop_remainder=True
    )
    return batches.prefetch(AUTOTUNE)


def dataset_map(data: Data) -> Dataset:
    mapped = _lists(data).map(lambda tokens: with_ends({"tokens": tokens}, None)[0], AUTOTUNE)
    return mapped.padded_batch(BATCH_SIZE, drop_remainder=True).prefetch(AUTOTUNE)


def grain_packing(data: Data, kind: str) -> Iterable[Any]:
    """From memory, with the 128 bins that bring it to 99%."""
    import grain

    lists = grain.MapDataset.source([{"tokens": each} for each in data.token_lists])
    shuffled = lists.shuffle(0).repeat().to_iter_dataset(grain.ReadOptions(0, 0))
    pack = getattr(grain.experimental, f"{kind}FitPackIterDataset")
    rows = pack(shuffled, length_struct={"tokens": ROW_LENGTH}, num_packing_bins=128)
    return iter(rows.batch(BATCH_SIZE, drop_remainder=True))


def fill_rows(data: Data) -> Iterator[list[str]]:
    """The share of a batch's places that hold a token."""
    kinds = [(None, 0.0), (ig.Bucket("tokens", BOUNDARIES), 0.8), (ig.Pack(ROW_LENGTH), 0.99)]
    for batching, least in kinds:
        batches = ours(data, batching=batching).create_dataset("train").take(_BATCHES_FOR_A_FILL)
        counts = [(np.count_nonzero(x["tokens"]), np.size(x["tokens"])) for x in batches]
        share = np.divide(*np.array(counts).sum(axis=0))
        name = type(batching).__name__ if batching else "none"
        targets.at_least(least, share, f"The share of places that {name} fills")
        yield [name, f"{share:.1%}"]


def _lists(data: Data) -> Dataset:
    """One list at a time. Parsing many together and then splitting them is the faster way."""

    def parse(records: tf.Tensor) -> tf.RaggedTensor:
        return tf.io.parse_example(records, {"tokens": tf.io.RaggedFeature(tf.int64)})["tokens"]

    records = shuffled_records(data.records("tokens"))
    return records.batch(_PARSED_TOGETHER).map(parse, AUTOTUNE).unbatch()
