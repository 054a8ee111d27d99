"""Builds the benchmarks' data once, from Fashion-MNIST and scikit-image's photographs."""

import dataclasses
import functools
import io
import itertools
import os
import pathlib
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

import input_gen as ig

RAW = ig.FeatureSpec((28, 28, 1), "uint8", data_format="raw")
PNG = RAW.replace(data_format="png")
OWN_SHAPE = ig.FeatureSpec((None, None, 1), "float32", data_format="raw", shape_key="image_shape")
TOKENS = {"tokens": ig.FeatureSpec((None,), "int64")}
LABEL = {"label": ig.FeatureSpec((), "int64")}
# The columns of TFX's Chicago taxi sample. Any may be missing, and the values here are random.
TAXI = {
    name: ig.FeatureSpec((), dtype, default=b"" if dtype == "string" else 0)
    for dtype, names in {
        "string": "company payment_type pickup_census_tract",
        "float32": "fare tips trip_miles trip_seconds pickup_latitude pickup_longitude "
        "dropoff_latitude dropoff_longitude dropoff_census_tract dropoff_community_area",
        "int64": "trip_start_day trip_start_hour trip_start_month trip_start_timestamp "
        "pickup_community_area",
    }.items()
    for name in names.split()
}
# Click logs as in Criteo's set. A fifth of the counts and a tenth of the ids are missing.
COUNTS = {f"count{n}": ig.FeatureSpec((), "int64", default=0) for n in range(13)}
ID_KEYS = [f"id{n}" for n in range(26)]
PHOTO_SIZES = {"jpeg": (500, 375), "large": (4000, 3000), "detailed": (4000, 3000)}
PHOTOS = {"jpeg": 2000, "large": 200, "detailed": 100}
_FILES, _TOKEN_LISTS, _DISTINCT_LARGEPHOTOS = 10, 40_000, 12
_TILE = (400, 300)
_RELEASE = "0e9287f"


@dataclasses.dataclass(frozen=True)
class Data:
    """The data sets. With `copies`, each has that many times the examples."""

    folder: pathlib.Path
    idx_dir: str
    copies: int = 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        def save(folder: pathlib.Path) -> None:
            from input_gen.cli.importers import read_idx_folder  # The release has it elsewhere.

            (split,) = (each for each in read_idx_folder(self.idx_dir) if each.name == "train")
            np.savez(folder / "train.npz", **split.examples)

        return _arrays(self.built("arrays", save) / "train.npz", self.copies)

    @property
    def token_lists(self) -> list[np.ndarray]:
        """Log-normal lengths, with a mean of 91 and at most 512."""
        random = np.random.default_rng(0)
        lengths = np.clip(random.lognormal(4.2, 0.8, _TOKEN_LISTS * self.copies), 1, 512)
        return [random.integers(1, 32_000, (length,)) for length in lengths.astype(int)]

    def release_folder(self) -> pathlib.Path:
        """The code of release 0.3, from this repository's history."""

        def unpack(folder: pathlib.Path) -> None:
            command = ["git", "archive", _RELEASE, "input_gen", "models", "configs"]
            root = pathlib.Path(__file__).parents[1]
            archive = subprocess.run(command, cwd=root, check=True, capture_output=True).stdout
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            (folder / "models").rename(folder / "input_gen_models")
            (folder / "configs").rename(folder / "input_gen_models/configs")

        return self.built(f"release-{_RELEASE}", unpack).absolute()

    def records(self, name: str, *, copies: int | None = None) -> str:
        """The pattern of a set. Its files have no manifest, as most users' have none."""
        return self.copies_of(name, lambda folder: self._write(name, folder), copies)

    def copies_of(
        self, name: str, write: Callable[[pathlib.Path], None], copies: int | None = None
    ) -> str:
        """The pattern of the files `part-*` that `write` makes, each linked so many times."""
        original, times = self.built(name, write), copies or self.copies

        def link(folder: pathlib.Path) -> None:
            for path in original.glob("part-*"):
                for copy in range(times):
                    os.link(path, folder / f"part-{copy}-{path.name}")

        return f"{original if times == 1 else self.built(f'{name}-x{times}', link)}/part-*"

    def offsets_file(self, path: str) -> str:
        """The index that DALI needs of a record file: each frame's offset and size."""

        def write(folder: pathlib.Path) -> None:
            sizes = [len(x) + 16 for x in tf.data.TFRecordDataset(path).as_numpy_iterator()]
            np.savetxt(folder / "index", np.c_[np.cumsum(sizes) - sizes, sizes], "%d")

        return str(self.built(f"offsets/{os.path.relpath(path, self.folder)}", write) / "index")

    def tfds_folder(self) -> pathlib.Path:
        import tensorflow_datasets as tfds

        def describe(folder: pathlib.Path) -> None:
            paths = sorted(tf.io.gfile.glob(self.records("png")))
            for index, path in enumerate(paths):
                os.link(path, folder / f"fashion-train.tfrecord-{index:05d}-of-{len(paths):05d}")
            features = {
                "image": tfds.features.Image(shape=RAW.shape),
                "label": tfds.features.ClassLabel(num_classes=10),
            }
            split = tfds.core.SplitInfo("train", [60_000 // _FILES] * len(paths), num_bytes=0)
            tfds.folder_dataset.write_metadata(
                data_dir=folder,
                features=tfds.features.FeaturesDict(features),
                split_infos=[split],
                supervised_keys=("image", "label"),
                version="1.0.0",
                check_data=False,
            )

        return self.built(f"tfds-x{self.copies}/fashion/1.0.0", describe)

    def built(self, name: str, build: Callable[[pathlib.Path], None]) -> pathlib.Path:
        folder = self.folder / name
        if not folder.exists():
            staging = folder.with_name(folder.name + ".tmp")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            build(staging)
            staging.rename(folder)
        return folder

    def _write(self, name: str, folder: pathlib.Path) -> None:
        images, labels = dataclasses.replace(self, copies=1).arrays
        examples: Iterable[Any] = {"image": images, "label": labels}
        specs, count = {"image": PNG if name == "png" else RAW, **LABEL}, len(labels)
        if name == "tokens":
            examples = ({"tokens": x} for x in dataclasses.replace(self, copies=1).token_lists)
            specs, count = TOKENS, _TOKEN_LISTS
        elif name == "by_class":
            examples = {"image": images[np.argsort(labels)], "label": np.sort(labels)}
        elif name == "uneven":  # A label from 128 on takes a second byte.
            examples = {"image": images, "label": labels * 100}
        elif name in ("top", "bottom"):
            examples = {name: images[:, :14] if name == "top" else images[:, 14:], "label": labels}
            specs = {name: RAW.replace(shape=(14, 28, 1)), **LABEL}
        elif name == "own_shapes":
            shaped = (
                x.reshape(14, 56, 1) if n % 2 else x for n, x in enumerate(images / np.float32(255))
            )
            examples = ({"image": x, "label": y} for x, y in zip(shaped, labels, strict=True))
            specs = {"image": OWN_SHAPE, **LABEL}
        elif name in ("clicks", "clicks_gzip"):
            ids = dict.fromkeys(ID_KEYS, ig.FeatureSpec((), "string", default=b""))
            examples, specs = clicks(count), {**COUNTS, **ids, **LABEL}
        elif name == "taxi":
            examples, specs = _trips(count), TAXI
        elif name in PHOTO_SIZES:
            examples = ({"image": x, "label": n % 10} for n, x in enumerate(_jpegs(name)))
            specs, count = {"image": ig.FeatureSpec((), "string"), **LABEL}, PHOTOS[name]
        ig.write_records(
            examples,
            folder / "part",
            specs=specs,
            examples_per_file=count // _FILES,
            compression="GZIP" if name.endswith("gzip") else None,
        )
        (folder / "part.manifest.json").unlink()


@functools.cache
def _arrays(path: pathlib.Path, copies: int) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as saved:
        images, labels = (np.concatenate([saved[key]] * copies) for key in ("image", "label"))
    return images, labels


def photographs(count: int, size: tuple[int, int]) -> Iterator[Image.Image]:
    """Random views, of this width and height, of the photographs that scikit-image ships."""
    from skimage import data

    originals = [
        Image.fromarray(load()) for load in (data.astronaut, data.coffee, data.chelsea, data.rocket)
    ]
    random = np.random.default_rng(0)
    for index in range(count):
        photo, (left, top) = originals[index % len(originals)], random.random(2) * 0.2
        box = (
            left * photo.width,
            top * photo.height,
            (left + 0.8) * photo.width,
            (top + 0.8) * photo.height,
        )
        yield photo.resize(size, Image.Resampling.LANCZOS, box)


def _mosaics(count: int, size: tuple[int, int]) -> Iterator[Image.Image]:
    """Small photographs side by side, so that every pixel has detail, as in a sharp large one."""
    tiles = itertools.cycle(photographs(37, _TILE))
    for _ in range(count):
        mosaic = Image.new("RGB", size)
        for left, top in itertools.product(*map(range, (0, 0), size, _TILE)):
            mosaic.paste(next(tiles), (left, top))
        yield mosaic


def _jpegs(name: str) -> Iterator[bytes]:
    def encoded(photo: Image.Image) -> bytes:
        photo.save(file := io.BytesIO(), "jpeg", quality=90)
        return file.getvalue()

    count, make = PHOTOS[name], _mosaics if name == "detailed" else photographs
    distinct = make(count if name == "jpeg" else _DISTINCT_LARGEPHOTOS, PHOTO_SIZES[name])
    return itertools.islice(itertools.cycle(map(encoded, distinct)), count)


def clicks(count: int) -> Iterator[dict[str, Any]]:
    random, sizes = np.random.default_rng(0), np.geomspace(4, 10**6, len(ID_KEYS)).astype(int)
    for _ in range(count):
        ids = (f"{x * 2654435761 % 2**32:08x}" for x in random.zipf(1.2, len(sizes)) % sizes)
        row = dict(
            zip([*COUNTS, *ID_KEYS], [*random.geometric(0.01, len(COUNTS)), *ids], strict=True)
        )
        is_there = random.random(len(row)) > np.repeat([0.2, 0.1], [len(COUNTS), len(ID_KEYS)])
        yield dict(itertools.compress(row.items(), is_there), label=random.integers(2))


def _trips(count: int) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    for _ in range(count):
        values = zip(TAXI.items(), random.integers(0, 5000, len(TAXI)).tolist(), strict=True)
        trip = {name: f"name {x}" if spec.dtype == tf.string else x for (name, spec), x in values}
        absent = ["pickup_census_tract", *(["company"] if random.random() < 0.35 else [])]
        yield {name: value for name, value in trip.items() if name not in absent}
