"""The costs that the promises put bounds on: resuming, many files, error reports, compression."""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

import input_gen as ig
from benchmarks import targets
from benchmarks.baselines import scale
from benchmarks.data import LABEL, RAW, Data, photographs
from benchmarks.large_hosts import first_batch_of_many_columns
from benchmarks.measure import seconds_to_first_batch


def measure_guarantees(data: Data, rounds: int, seconds: float) -> list[tuple[str, str]]:
    def reading(pattern: str) -> ig.InputGenerator:
        return ig.FilePatternInputGenerator(
            pattern,
            feature_spec={"image": RAW},
            label_spec=LABEL,
            batch_size=256,
            preprocess_fn=scale,
        )

    def median(measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(rounds))

    large = reading(data.records("raw", copies=10))

    def first_batch(step: int, user_cache: str | None = None, files: Any = large) -> float:
        with (
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict("os.environ", XDG_CACHE_HOME=user_cache or empty),
        ):
            return seconds_to_first_batch(lambda: files.create_dataset("train", start_step=step))

    fresh = median(lambda: first_batch(0))
    uncounted = median(lambda: first_batch(10**7))
    with tempfile.TemporaryDirectory() as kept:
        first_batch(1, kept)
        counted = median(lambda: first_batch(10**7, kept))
    many = reading(data.records("raw", copies=1000))
    by_class = reading(data.records("by_class")).create_dataset("train").take(20)
    classes = np.mean([len(set(labels["label"].numpy())) for _, labels in by_class])
    with tempfile.TemporaryDirectory() as kept:
        many_fresh = first_batch(0, kept, many)
        many_files = median(lambda: first_batch(0, kept, many))
    targets.at_most(2 * fresh + 1, max(uncounted, counted), "Seconds to resume")
    targets.at_most(5, many_files, "Seconds to the first batch of 10,000 indexed files")
    targets.at_least(8, float(classes), "Classes in the first batches")
    return [
        ("first batch of 600,000 records in 100 files, with indexing", f"{fresh:.2f} s"),
        ("at step 10,000,000, indexing the files first", f"{uncounted:.2f} s"),
        ("at step 10,000,000, with the index stored", f"{counted:.2f} s"),
        ("first batch of 50 GB in 10,000 files, with indexing", f"{many_fresh:.2f} s"),
        ("with the index stored", f"{many_files:.2f} s"),
        ("first batch of 1,000 inferred columns", f"{first_batch_of_many_columns(data):.2f} s"),
        ("classes in the first 20 batches, of ten one-class files", f"{classes:.1f}"),
        *_compression(),
    ]


def _compression() -> list[tuple[str, str]]:
    images = np.stack([np.asarray(photo) for photo in photographs(256, (224, 224))])
    spec = ig.FeatureSpec((224, 224, 3), "uint8", data_format="jpeg")

    def timed(function: Callable[[Any], Any], value: Any) -> tuple[Any, float]:
        compiled = tf.function(function)
        compiled(value)
        start = time.process_time()
        return compiled(value), (time.process_time() - start) / len(images) * 1000

    encoded, encoding = timed(ig.create_compress_fn(spec, None), tf.constant(images))
    decoded, decoding = timed(ig.create_decompress_fn(spec, None), encoded)
    size = np.mean(tf.strings.length(encoded))
    psnr = 10 * np.log10(
        255**2 / np.mean((decoded.numpy() - images.astype(float)) ** 2, axis=(1, 2, 3))
    )
    ratio = images[0].size / size
    targets.at_least(8, ratio, "The compression of a photograph")
    targets.at_least(35, psnr.mean(), "Its PSNR")
    return [
        ("a 224x224 photograph at quality 90", f"{size / 1000:.1f} kB"),
        ("its size as uint8, over that", f"{ratio:.1f}"),
        ("its PSNR", f"{psnr.mean():.1f} dB"),
        ("CPU time to compress it", f"{encoding:.2f} ms"),
        ("CPU time to decompress it", f"{decoding:.2f} ms"),
    ]
