"""The workloads: input-gen with default options, its rivals, and the ratios to reach."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import tensorflow as tf

import input_gen as ig
from benchmarks import baselines, peers, token_lists
from benchmarks.baselines import scale
from benchmarks.click_tables import click_files, click_specs
from benchmarks.data import COUNTS, ID_KEYS, LABEL, OWN_SHAPE, PNG, RAW, TAXI, Data, jpegs


@dataclasses.dataclass(frozen=True)
class Rival:
    """Another way to the same batches. A limit does less than that."""

    name: str
    make: Callable[[], Any]
    must: float | None = None
    aim: float | None = None
    is_limit: bool = False


@dataclasses.dataclass(frozen=True)
class Workload:
    """With `trains`, rates are those of a DNNClassifier that the input feeds.

    `over_release` is the least ratio to release 0.1, or `None` if that cannot do the work.
    """

    title: str
    batch_size: int
    ours: Callable[[], ig.InputGenerator]
    rivals: list[Rival]
    trains: bool = False
    over_release: float | None = 0.9


def workloads(data: Data) -> dict[str, Workload]:
    def files(
        name: str, spec: ig.FeatureSpec, batch_size: int = 256, **options: Any
    ) -> ig.InputGenerator:
        options = {
            "feature_spec": {"image": spec},
            "label_spec": LABEL,
            "preprocess_fn": scale,
            **options,
        }
        return ig.FilePatternInputGenerator(data.records(name), batch_size=batch_size, **options)

    def arrays(batch_size: int = 256) -> ig.InputGenerator:
        images, labels = data.arrays
        return ig.ArrayInputGenerator(
            {"image": images}, {"label": labels}, batch_size=batch_size, preprocess_fn=scale
        )

    def generator() -> ig.InputGenerator:
        images, labels = data.arrays

        def examples() -> Any:
            return (({"image": x}, {"label": y}) for x, y in zip(images, labels, strict=True))

        return ig.GeneratorInputGenerator(examples, batch_size=256, preprocess_fn=scale)

    def joined() -> ig.InputGenerator:
        halves = {key: RAW.replace(shape=(14, 28, 1), dataset_key=key) for key in ("top", "bottom")}
        label = {"label": LABEL["label"].replace(dataset_key="top")}
        return ig.DatasetMapInputGenerator(
            {key: data.records(key) for key in halves},
            feature_spec=halves,
            label_spec=label,
            batch_size=256,
            preprocess_fn=scale,
        )

    def mixture() -> ig.InputGenerator:
        members = {name: files(name, RAW, preprocess_fn=None) for name in ("raw", "by_class")}
        return ig.MixtureInputGenerator(members, batch_size=256, preprocess_fn=scale)

    def clicks(name: str, id_spec: ig.FeatureSpec) -> ig.InputGenerator:
        specs = {**COUNTS, **dict.fromkeys(ID_KEYS, id_spec)}
        return ig.FilePatternInputGenerator(
            data.records(name), feature_spec=specs, label_spec=LABEL, batch_size=1024
        )

    def table(kind: str, *, int_ids: bool = False) -> ig.InputGenerator:
        return ig.TableInputGenerator(
            click_files(data, kind, int_ids=int_ids),
            feature_spec=click_specs(int_ids=int_ids),
            label_spec=LABEL,
            batch_size=1024,
        )

    def same_records(must: float, aim: float, *, int_ids: bool = False) -> Rival:
        def make() -> tf.data.Dataset:
            kind = baselines.INT_ID if int_ids else baselines.TEXT_ID
            return baselines.clicks(click_files(data, "records", int_ids=int_ids), 1024, kind)

        return Rival("hand-tuned TFRecords", make, must, aim)

    def of_peers(source: Callable[[], Any], batch_size: int, must: float) -> list[Rival]:
        rivals = {
            "torch": Rival("PyTorch", lambda: peers.pytorch(source(), batch_size), must),
            "grain": Rival("Grain", lambda: peers.grain(source(), batch_size), must),
        }
        return [rival for package, rival in rivals.items() if importlib.util.find_spec(package)]

    def on_token_lists(title: str, rivals: list[Rival], options: Callable[[], Any]) -> Workload:
        return Workload(
            f"token lists, {title}",
            token_lists.BATCH_SIZE,
            lambda: token_lists.ours(data, **options()),
            rivals,
            over_release=None,
        )

    def train(generator: ig.InputGenerator) -> tf.data.Dataset:
        return generator.create_dataset("train")

    long_epoch = {"copies": token_lists.ONE_LONG_EPOCH}
    crop = ig.RandomResizedCrop((baselines.CROP_AREA,) * 2, (1, 1))
    photo = ig.FeatureSpec((224, 224, 3), "float32", data_format="jpeg", fit=crop)
    png_each = Rival("decoding each", lambda: baselines.png_each(data.records("png"), 256), 2.5, 4)
    one_pattern = Rival(
        "one file_pattern", lambda: train(files("raw", RAW)), 0.7, 0.9, is_limit=True
    )
    constant = Rival(
        "a constant batch",
        lambda: train(arrays(32)).take(1).cache().repeat(),
        0.8,
        0.95,
        is_limit=True,
    )
    return {
        "raw": Workload(
            "raw 28x28 records",
            256,
            lambda: files("raw", RAW),
            [
                Rival(
                    "hand-tuned",
                    lambda: baselines.raw(data.records("raw"), 256, parallel=False),
                    1.1,
                    1.5,
                ),
                Rival("guide", lambda: baselines.raw(data.records("raw"), 256, parallel=True), 5),
                Rival(
                    "reading only",
                    lambda: baselines.read_only(data.records("raw"), 256),
                    aim=0.7,
                    is_limit=True,
                ),
            ],
        ),
        "uneven": Workload(
            "raw records of unequal lengths",
            256,
            lambda: files("uneven", RAW),
            [
                Rival(
                    "hand-tuned", lambda: baselines.raw(data.records("uneven"), 256, parallel=False)
                ),
                Rival("guide", lambda: baselines.raw(data.records("uneven"), 256, parallel=True)),
            ],
        ),
        "taxi": Workload(
            "tabular records",
            1024,
            lambda: ig.FilePatternInputGenerator(
                data.records("taxi"), feature_spec=TAXI, batch_size=1024
            ),
            [
                Rival(
                    "make_batched_features_dataset",
                    lambda: baselines.tabular(data.records("taxi"), 1024),
                    3,
                    5,
                )
            ],
        ),
        "sparse": Workload(
            "click logs with sparse ids",
            1024,
            lambda: clicks("clicks", ig.FeatureSpec((None,), "string", layout="sparse")),
            [
                Rival(
                    "hand-tuned",
                    lambda: baselines.clicks(
                        data.records("clicks"), 1024, tf.io.VarLenFeature(tf.string)
                    ),
                    1.5,
                    3,
                )
            ],
            over_release=None,
        ),
        "gzip": Workload(
            "click logs, GZIP",
            1024,
            lambda: clicks("clicks_gzip", ig.FeatureSpec((), "string", default=b"")),
            [
                Rival(
                    "hand-tuned",
                    lambda: baselines.clicks(data.records("clicks_gzip"), 1024, compression="GZIP"),
                )
            ],
        ),
        "csv": Workload(
            "click logs, CSV",
            1024,
            lambda: table("csv"),
            [
                Rival(
                    "hand-tuned", lambda: baselines.decode_csv(click_files(data, "csv"), 1024), 2, 3
                ),
                Rival(
                    "make_csv_dataset",
                    lambda: baselines.make_csv_dataset(click_files(data, "csv"), 1024),
                    15,
                ),
            ],
            over_release=None,
        ),
        "parquet": Workload(
            "click logs, Parquet",
            1024,
            lambda: table("parquet"),
            [same_records(4, 6)],
            over_release=None,
        ),
        "parquet_ints": Workload(
            "click logs, Parquet with integer ids",
            1024,
            lambda: table("parquet", int_ids=True),
            [same_records(8, 12, int_ids=True)],
            over_release=None,
        ),
        "png": Workload("28x28 PNG records", 256, lambda: files("png", PNG), [png_each]),
        "tfds": Workload(
            "28x28 PNG through TFDS",
            256,
            lambda: ig.TFDSInputGenerator(data.tfds_folder(), batch_size=256, preprocess_fn=scale),
            [
                Rival("tfds.load", lambda: baselines.tfds_load(data.tfds_folder(), 256), 2, 4),
                png_each,
            ],
        ),
        "cache": Workload(
            "28x28 PNG with cache",
            256,
            lambda: files("png", PNG, cache=True),
            [
                dataclasses.replace(png_each, must=15, aim=None),
                Rival("the array backend", lambda: train(arrays()), aim=1, is_limit=True),
            ],
        ),
        "jpeg": Workload(
            "500x375 JPEG to 224x224",
            64,
            lambda: files("jpeg", photo, 64, preprocess_fn=None),
            [
                Rival(
                    "decoding whole", lambda: baselines.jpeg_whole(data.records("jpeg"), 64), 1.3
                ),
                *of_peers(lambda: peers.Photographs(list(jpegs(200)) * 10), 64, 2.5),
                Rival(
                    "decoding the crop only",
                    lambda: baselines.jpeg_decode_only(data.records("jpeg"), 64),
                    aim=0.95,
                    is_limit=True,
                ),
            ],
        ),
        "shapes": Workload(
            "raw images, padded",
            256,
            lambda: files("own_shapes", OWN_SHAPE, preprocess_fn=None),
            [
                Rival(
                    "padded_batch",
                    lambda: baselines.own_shapes(data.records("own_shapes"), 256),
                    2,
                    5,
                )
            ],
        ),
        "generator": Workload(
            "Python generator",
            256,
            generator,
            [
                Rival(
                    "two from_generators",
                    lambda: baselines.zipped_generators(*data.arrays, 256),
                    25,
                    50,
                )
            ],
        ),
        "arrays": Workload(
            "arrays",
            256,
            arrays,
            [
                Rival("slices", lambda: baselines.slices(*data.arrays, 256), 3),
                *of_peers(lambda: peers.Arrays(*data.arrays), 256, 2),
                Rival(
                    "a bare tf.gather",
                    lambda: baselines.gather(*data.arrays, 256),
                    aim=0.9,
                    is_limit=True,
                ),
            ],
        ),
        "tokens": Workload(
            "token lists from arrays, padded",
            64,
            lambda: ig.ArrayInputGenerator({"tokens": data.token_lists}, batch_size=64),
            [Rival("a ragged tf.gather", lambda: baselines.ragged_gather(data.token_lists, 64))],
            over_release=4,
        ),
        "pack": on_token_lists(
            "packed in rows of 512",
            [
                Rival(
                    f"Grain's {x.lower()} fit",
                    functools.partial(token_lists.grain_packing, data, x),
                    5,
                    12,
                )
                for x in ("First", "Best")
                if importlib.util.find_spec("grain")
            ],
            lambda: {"batching": ig.Pack(token_lists.ROW_LENGTH)},
        ),
        "bucket": on_token_lists(
            "in 11 buckets",
            [
                Rival(
                    "bucket_by_sequence_length",
                    lambda: token_lists.bucket_by_sequence_length(data),
                    4,
                    10,
                )
            ],
            lambda: {"batching": ig.Bucket("tokens", token_lists.BOUNDARIES)},
        ),
        "filter": on_token_lists(
            "nine in ten kept",
            [Rival("no Filter", lambda: train(token_lists.ours(data)), 0.7, is_limit=True)],
            lambda: {"transforms": [ig.Filter(token_lists.nine_in_ten)]},
        ),
        "filter_once": on_token_lists(
            "nine in ten kept, in the first epoch",
            [
                Rival(
                    "no Filter",
                    lambda: train(token_lists.ours(data, **long_epoch)),
                    is_limit=True,
                )
            ],
            lambda: {"transforms": [ig.Filter(token_lists.nine_in_ten)], **long_epoch},
        ),
        "map": on_token_lists(
            "each mapped",
            [Rival("Dataset.map", lambda: token_lists.dataset_map(data), 1)],
            lambda: {"transforms": [ig.Map(token_lists.with_ends)]},
        ),
        "dnn_records": Workload(
            "DNNClassifier on records", 32, lambda: files("raw", RAW, 32), [constant], trains=True
        ),
        "dnn_arrays": Workload(
            "DNNClassifier on arrays", 32, lambda: arrays(32), [constant], trains=True
        ),
        "mixture": Workload("mixture of two", 256, mixture, [one_pattern]),
        "dataset_map": Workload("dataset map of two", 256, joined, [one_pattern]),
    }
