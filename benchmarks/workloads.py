"""The workloads: input-gen with default options, its rivals, and the ratios to reach."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import tensorflow as tf

import input_gen as ig
from benchmarks import baselines, peers, photographs, token_lists
from benchmarks.baselines import scale
from benchmarks.click_tables import click_files, click_specs
from benchmarks.data import (
    COUNTS,
    ID_KEYS,
    LABEL,
    OWN_SHAPE,
    PHOTO_SIZES,
    PHOTOS,
    PNG,
    RAW,
    TAXI,
    Data,
)


@dataclasses.dataclass(frozen=True)
class Rival:
    """Another way to the same batches. A limit does less than that.

    Attributes:
        target: The least ratio of input-gen's rate to this one's.
        package: What it needs installed.
    """

    name: str
    make: Callable[[], Any]
    target: float | None = 1
    is_limit: bool = False
    package: str = "tensorflow"


@dataclasses.dataclass(frozen=True)
class Workload:
    """With `trains`, rates are those of a DNNClassifier that the input feeds.

    `over_release` is the least ratio to the last release.
    """

    title: str
    batch_size: int
    ours: Callable[[], ig.InputGenerator]
    all_rivals: list[Rival]
    trains: bool = False
    over_release: float = 0.9
    mode: str = "train"

    @property
    def rivals(self) -> list[Rival]:
        return [each for each in self.all_rivals if importlib.util.find_spec(each.package)]


def workloads(data: Data) -> dict[str, Workload]:
    kinds = (_records, _tables, _small_images, _photographs, _token_lists, _from_python, _limits)
    return {name: each for kind in kinds for name, each in kind(data).items()}


def _files(
    data: Data, name: str, spec: ig.FeatureSpec, batch_size: int = 256, **options: Any
) -> ig.InputGenerator:
    options = {"label_spec": LABEL, "preprocess_fn": scale, **options}
    return ig.FilePatternInputGenerator(
        data.records(name), feature_spec={"image": spec}, batch_size=batch_size, **options
    )


def _arrays(data: Data, batch_size: int = 256) -> ig.InputGenerator:
    images, labels = data.arrays
    return ig.ArrayInputGenerator(
        {"image": images}, {"label": labels}, batch_size=batch_size, preprocess_fn=scale
    )


def _train(generator: ig.InputGenerator) -> tf.data.Dataset:
    return generator.create_dataset("train")


def _and_wide(name: str, make: Callable[[bool], Any], target: float) -> list[Rival]:
    return [Rival(name, lambda: make(False), target), Rival("wide", lambda: make(True))]


def _records(data: Data) -> dict[str, Workload]:
    def clicks(title: str, name: str, target: float, *, sparse: bool = False) -> Workload:
        def ours() -> ig.InputGenerator:
            ids = ig.FeatureSpec((), "string", default=b"")
            ids = ig.FeatureSpec((None,), "string", layout="sparse") if sparse else ids
            specs = {**COUNTS, **dict.fromkeys(ID_KEYS, ids)}
            return ig.FilePatternInputGenerator(
                data.records(name), feature_spec=specs, label_spec=LABEL, batch_size=1024
            )

        def theirs(wide: bool) -> tf.data.Dataset:
            kind = tf.io.VarLenFeature(tf.string) if sparse else baselines.TEXT_ID
            compression = "GZIP" if name.endswith("gzip") else ""
            return baselines.clicks(
                data.records(name), 1024, kind, compression=compression, wide=wide
            )

        def parsing() -> tf.data.Dataset:
            return baselines.clicks(data.records(name), 1024, in_memory=True)

        rivals = _and_wide("hand-tuned", theirs, target)
        if name == "clicks" and not sparse:
            rivals.append(Rival("parsing alone", parsing, None, is_limit=True))
        return Workload(title, 1024, ours, rivals)

    def taxi() -> ig.InputGenerator:
        return ig.FilePatternInputGenerator(
            data.records("taxi"), feature_spec=TAXI, batch_size=1024
        )

    return {
        "clicks": clicks("click logs, records", "clicks", 2.1),
        "gzip": clicks("click logs, GZIP records", "clicks_gzip", 1.8),
        "sparse": clicks("click logs, records with sparse ids", "clicks", 1.5, sparse=True),
        "taxi": Workload(
            "taxi trips, records",
            1024,
            taxi,
            [Rival("hand-tuned", lambda: baselines.tabular(data.records("taxi"), 1024))],
        ),
    }


def _tables(data: Data) -> dict[str, Workload]:
    def table(
        title: str, kind: str, rivals: list[Rival], *, int_ids: bool = False, copies: int = 1
    ) -> Workload:
        def ours() -> ig.InputGenerator:
            own = dataclasses.replace(data, copies=max(data.copies, copies))
            return ig.TableInputGenerator(
                click_files(own, kind, int_ids=int_ids),
                feature_spec=click_specs(int_ids=int_ids),
                label_spec=LABEL,
                batch_size=1024,
            )

        return Workload(f"click logs, {title}", 1024, ours, rivals)

    def same_records(target: float, *, int_ids: bool = False) -> list[Rival]:
        def make(wide: bool) -> tf.data.Dataset:
            kind = baselines.INT_ID if int_ids else baselines.TEXT_ID
            return baselines.clicks(
                click_files(data, "records", int_ids=int_ids), 1024, kind, wide=wide
            )

        return _and_wide("hand-tuned records", make, target)

    def lines(wide: bool) -> tf.data.Dataset:
        return baselines.decode_csv(click_files(data, "csv"), 1024, wide=wide)

    def evaluation(title: str, kind: str) -> Workload:
        workload = table(f"{title}, evaluation", kind, [], copies=4)
        return dataclasses.replace(workload, mode="eval")

    return {
        "csv": table("CSV", "csv", _and_wide("decode_csv", lines, 2)),
        "parquet": table("Parquet", "parquet", same_records(4)),
        "parquet_ints": table(
            "Parquet with integer ids", "parquet", same_records(8, int_ids=True), int_ids=True
        ),
        "csv_eval": evaluation("CSV", "csv"),
        "parquet_eval": evaluation("Parquet", "parquet"),
    }


def _small_images(data: Data) -> dict[str, Workload]:
    def raw(title: str, name: str) -> Workload:
        def theirs(wide: bool) -> tf.data.Dataset:
            return baselines.raw(data.records(name), 256, wide=wide)

        rivals = _and_wide("hand-tuned", theirs, 1.1)
        return Workload(title, 256, lambda: _files(data, name, RAW), rivals)

    png_each = Rival("decoding each", lambda: baselines.png_each(data.records("png"), 256), 2.5)
    return {
        "raw": raw("28x28 raw records", "raw"),
        "uneven": raw("28x28 raw records of unequal lengths", "uneven"),
        "png": Workload("28x28 PNG records", 256, lambda: _files(data, "png", PNG), [png_each]),
        "tfds": Workload(
            "28x28 PNG through TFDS",
            256,
            lambda: ig.TFDSInputGenerator(data.tfds_folder(), batch_size=256, preprocess_fn=scale),
            [Rival("tfds.load", lambda: baselines.tfds_load(data.tfds_folder(), 256), 2), png_each],
        ),
        "cache": Workload(
            "28x28 PNG with cache",
            256,
            lambda: _files(data, "png", PNG, cache=True),
            [Rival("Dataset.cache()", lambda: baselines.png_cached(data.records("png"), 256))],
        ),
        "shapes": Workload(
            "raw images, padded",
            256,
            lambda: _files(data, "own_shapes", OWN_SHAPE, preprocess_fn=None),
            [
                Rival(
                    "padded_batch", lambda: baselines.own_shapes(data.records("own_shapes"), 256), 2
                )
            ],
        ),
    }


def _photographs(data: Data) -> dict[str, Workload]:
    def of(title: str, name: str, rivals: list[Rival], dtype: str = "uint8", **how: Any) -> Any:
        side = photographs.side_of_a_crop(*PHOTO_SIZES[name])
        spec, size = photographs.spec(dtype), photographs.batch_size(side)
        ours = functools.partial(_files, data, name, spec, size, preprocess_fn=None, **how)
        return Workload(title, size, ours, rivals)

    def on(name: str, pipeline: Callable[..., Any], *options: Any) -> Callable[[], Any]:
        side = photographs.side_of_a_crop(*PHOTO_SIZES[name])
        return lambda: pipeline(data.records(name), side, *options)

    def fused(name: str, target: float | None, dtype: str = "uint8") -> Rival:
        return Rival("fused", on(name, photographs.fused, dtype), target)

    def alone(name: str) -> Rival:
        return Rival("decoding alone", on(name, photographs.decoding_alone), None, is_limit=True)

    def peer(name: str, package: str, pipeline: Callable[..., Any]) -> Rival:
        def make() -> Any:
            return pipeline(peers.Photographs(data.records("jpeg")), photographs.BATCH_SIZE)

        return Rival(name, make, package=package)

    def dali() -> Any:
        return photographs.dali(data.records("jpeg"), data.offsets_file)

    small = [
        fused("jpeg", 1.1),
        Rival("DALI", dali, 1.2, package="nvidia"),
        alone("jpeg"),
    ]
    as_floats = [
        fused("jpeg", 1.1, "float32"),
        peer("PyTorch", "torch", peers.pytorch),
        peer("Grain", "grain", peers.grain),
    ]
    cached = Rival("Dataset.cache()", on("jpeg", photographs.cached, PHOTOS["jpeg"]), 1.5)
    return {
        "jpeg": of("500x375 JPEG crops", "jpeg", small),
        "jpeg_floats": of("500x375 JPEG crops, float32", "jpeg", as_floats, "float32"),
        "jpeg_cache": of("500x375 JPEG crops with cache", "jpeg", [cached], cache=True),
        "large": of("4000x3000 JPEG crops", "large", [fused("large", 2), alone("large")]),
        "detailed": of("4000x3000 JPEG crops, full of detail", "detailed", [fused("detailed", 1)]),
    }


def _token_lists(data: Data) -> dict[str, Workload]:
    def of(title: str, rivals: list[Rival], options: Callable[[], Any] = dict) -> Workload:
        return Workload(
            f"token lists, {title}",
            token_lists.BATCH_SIZE,
            lambda: token_lists.ours(data, **options()),
            rivals,
        )

    def unfiltered(target: float | None, **options: Any) -> list[Rival]:
        return [Rival("no Filter", lambda: _train(token_lists.ours(data, **options)), target, True)]

    def grain(kind: str) -> Rival:
        make = functools.partial(token_lists.grain_packing, data, kind)
        return Rival(f"Grain's {kind.lower()} fit", make, 5, package="grain")

    long_epoch = {"copies": token_lists.ONE_LONG_EPOCH}
    by_length = functools.partial(token_lists.bucket_by_sequence_length, data)
    return {
        "tokens": of(
            "padded", _and_wide("hand-tuned", lambda x: token_lists.padded(data, wide=x), 2)
        ),
        "pack": of(
            "packed in rows of 512",
            [grain("First"), grain("Best")],
            lambda: {"batching": ig.Pack(token_lists.ROW_LENGTH)},
        ),
        "bucket": of(
            "in 11 buckets",
            [Rival("bucket_by_sequence_length", by_length, 4)],
            lambda: {"batching": ig.Bucket("tokens", token_lists.BOUNDARIES)},
        ),
        "map": of(
            "each mapped",
            [Rival("Dataset.map", lambda: token_lists.dataset_map(data))],
            lambda: {"transforms": [ig.Map(token_lists.with_ends)]},
        ),
        "filter": of(
            "nine in ten kept",
            unfiltered(0.7),
            lambda: {"transforms": [ig.Filter(token_lists.nine_in_ten)]},
        ),
        "filter_once": of(
            "nine in ten kept, first epoch",
            unfiltered(None, **long_epoch),
            lambda: {"transforms": [ig.Filter(token_lists.nine_in_ten)], **long_epoch},
        ),
    }


def _from_python(data: Data) -> dict[str, Workload]:
    def examples() -> Any:
        return (({"image": x}, {"label": y}) for x, y in zip(*data.arrays, strict=True))

    return {
        "generator": Workload(
            "Python generator",
            256,
            lambda: ig.GeneratorInputGenerator(examples, batch_size=256, preprocess_fn=scale),
            [Rival("batched in Python", lambda: baselines.batched_in_python(examples, 256))],
        ),
        "arrays": Workload(
            "arrays",
            256,
            lambda: _arrays(data),
            [Rival("tf.gather", lambda: baselines.gather(*data.arrays, 256), 0.9)],
        ),
        "token_arrays": Workload(
            "token lists from arrays, padded",
            64,
            lambda: ig.ArrayInputGenerator({"tokens": data.token_lists}, batch_size=64),
            [Rival("tf.gather", lambda: baselines.ragged_gather(data.token_lists, 64))],
        ),
    }


def _limits(data: Data) -> dict[str, Workload]:
    """What a model, a mixture and a join cost, beside input that does less."""

    def joined() -> ig.InputGenerator:
        halves = {key: RAW.replace(shape=(14, 28, 1), dataset_key=key) for key in ("top", "bottom")}
        return ig.DatasetMapInputGenerator(
            {key: data.records(key) for key in halves},
            feature_spec=halves,
            label_spec={"label": LABEL["label"].replace(dataset_key="top")},
            batch_size=256,
            preprocess_fn=scale,
        )

    def mixture() -> ig.InputGenerator:
        members = {x: _files(data, x, RAW, preprocess_fn=None) for x in ("raw", "by_class")}
        return ig.MixtureInputGenerator(members, batch_size=256, preprocess_fn=scale)

    def repeated() -> tf.data.Dataset:
        return _train(_arrays(data, 32)).take(1).cache().repeat()

    plain = [Rival("one file pattern", lambda: _train(_files(data, "raw", RAW)), 0.7, True)]
    constant = [Rival("a constant batch", repeated, 0.8, True)]
    return {
        "dnn_records": Workload(
            "DNNClassifier on records", 32, lambda: _files(data, "raw", RAW, 32), constant, True
        ),
        "dnn_arrays": Workload(
            "DNNClassifier on arrays", 32, lambda: _arrays(data, 32), constant, True
        ),
        "mixture": Workload("mixture of two", 256, mixture, plain),
        "dataset_map": Workload("dataset map of two", 256, joined, plain),
    }
