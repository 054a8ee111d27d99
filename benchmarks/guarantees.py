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
from benchmarks.baselines import scale
from benchmarks.data import LABEL, RAW, Data, photographs
from benchmarks.measure import batches_per_second, consumer, seconds_to_first_batch
from input_gen.pipeline.stages import Pipeline
from input_gen.records import counts


def measure_guarantees(data: Data, rounds: int, seconds: float) -> dict[str, str]:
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

    def first_batch(step: int, is_counted: bool) -> float:
        with (
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict("os.environ", XDG_CACHE_HOME=empty),
        ):
            if not is_counted:
                counts._remembered.clear()
            return seconds_to_first_batch(lambda: large.create_dataset("train", start_step=step))

    fresh = median(lambda: first_batch(0, False))
    uncounted, counted = (
        median(lambda known=known: first_batch(10**7, known)) for known in (False, True)
    )  # type: ignore[misc]
    many = reading(data.records("raw", copies=1000))
    by_class = reading(data.records("by_class")).create_dataset("train").take(20)
    classes = np.mean([len(set(labels["label"].numpy())) for _, labels in by_class])
    return {
        "first batch at step 0, of 600,000 records in 100 files": f"{fresh:.2f} s",
        "at step 10,000,000, counting the records first (limit: twice that, plus 1 s)": f"{uncounted:.2f} s",
        "at step 10,000,000, with the counts known": f"{counted:.2f} s",
        "first batch of 10,000 files (limit: 5 s)": f"{median(lambda: seconds_to_first_batch(lambda: many.create_dataset('train'))):.2f} s",
        "classes in each of the first 20 batches of 256, from ten files of one class (least: 8)": f"{classes:.1f}",
        "rate with error reports, as a share of that without (least: 95%)": f"{_reporting_share(reading(data.records('raw')), 3 * rounds, seconds):.0%}",
        **_compression(),
    }


def _reporting_share(generator: ig.InputGenerator, rounds: int, seconds: float) -> float:
    build = Pipeline.build

    def unguarded(pipeline: Pipeline, start: int) -> tf.data.Dataset:
        pipeline.source.may_fail_in_graph = False
        return build(pipeline, start)

    guarded = consumer(generator.create_dataset("train"))
    with mock.patch.object(Pipeline, "build", unguarded):
        bare = consumer(generator.create_dataset("train"))
    return statistics.median(
        batches_per_second(guarded, seconds) / batches_per_second(bare, seconds)
        for _ in range(rounds)
    )


def _compression() -> dict[str, str]:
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
    return {
        "224x224 photograph at quality 90 (least: 8 times smaller than uint8)": f"{size / 1000:.1f} kB, {images[0].size / size:.1f} times smaller",
        "its PSNR (least: 35 dB)": f"{psnr.mean():.1f} dB",
        "CPU time to compress it, and to decompress it": f"{encoding:.2f} ms, {decoding:.2f} ms",
    }
