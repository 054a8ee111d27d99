"""Reads the formats that `input-gen convert` turns into records."""

import dataclasses
import gzip
import math
import pathlib
import posixpath
import random
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from input_gen.engine.images.codec import decode_image
from input_gen.engine.images.headers import image_format
from input_gen.errors import DataError, Mismatch
from input_gen.formats.images.folders import find_images, read_image
from input_gen.formats.records.tfrecord.record_set import find_records
from input_gen.formats.records.tfrecord.streams import read_records
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.structure import SpecStructure

_IDX_FILE = re.compile(
    r"(?P<split>.+)-(?P<kind>images|labels)[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE
)
_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_SPLIT_IN_KEY = re.compile(r"(?P<key>.+)_(?P<split>train|test|val|valid|validation)")


@dataclasses.dataclass(frozen=True)
class Split:
    """What to hand to `write_records`."""

    name: str
    examples: Any
    specs: "SpecStructure | None" = None
    class_names: Mapping[str, Sequence[str]] | None = None


def read_idx_folder(folder: str) -> list[Split]:
    """Pairs such as `train-images-idx3-ubyte.gz` and its labels. `t10k` becomes `test`."""
    found: dict[str, dict[str, pathlib.Path]] = {}
    for path in sorted(pathlib.Path(folder).iterdir()):
        match = _IDX_FILE.fullmatch(path.name)
        if match:
            found.setdefault(match["split"].lower().replace("t10k", "test"), {})[
                match["kind"].lower()
            ] = path
    if not found:
        raise DataError(f"{folder} has no IDX files, such as train-images-idx3-ubyte.gz.")
    splits = []
    for name, paths in found.items():
        if len(paths) < 2:
            raise DataError(
                f"{next(iter(paths.values()))} needs a file of images and one of labels."
            )
        images = _read_idx(paths["images"])
        if images.ndim == 3:
            images = images[..., None]
        splits.append(
            Split(name, {"image": images, "label": _read_idx(paths["labels"]).astype(np.int64)})
        )
    return splits


def read_npz(path: str) -> list[Split]:
    """Keys such as `x_train` and `x_test` make splits. Else there is one, named as the file."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is not an .npz file of plain arrays: {error}") from None
    matches = [_SPLIT_IN_KEY.fullmatch(key) for key in arrays]
    if not all(matches):
        return [Split(pathlib.Path(path).stem, arrays)]
    splits: dict[str, dict[str, np.ndarray]] = {}
    for match in filter(None, matches):
        splits.setdefault(match["split"], {})[match["key"]] = arrays[match[0]]
    return [Split(name, columns) for name, columns in splits.items()]


def read_image_folder(folder: str) -> list[Split]:
    """A subfolder for each class. The images are written in a fixed, shuffled order."""
    root = pathlib.Path(folder)
    classes, files = find_images(folder, warn=True)
    images = [(root / file.path, file.label) for file in files]
    random.Random(0).shuffle(images)

    def read(path: pathlib.Path) -> tuple[bytes, np.ndarray]:
        try:
            return (data := read_image(str(path))), decode_image(data, "image")
        except Mismatch as fault:
            raise DataError(
                f"{path} is not an image that can be read: {fault} Repair or remove it."
            ) from None

    kinds = set()
    for path, _ in tqdm(images, "Measuring", unit=" images", delay=1, disable=None, leave=False):
        data, pixels = read(path)
        kinds.add((image_format(data), pixels.dtype.name, *pixels.shape))
    formats, dtypes, heights, widths, channels = map(set, zip(*kinds, strict=True))
    specs = {
        "image": FeatureSpec(
            (_the_one(heights), _the_one(widths), 4 if 2 in channels else max(channels)),
            _the_one(dtypes) or "float32",
            data_format=_the_one(formats) or "png",
        ),
        "label": FeatureSpec((), "int64"),
        "path": FeatureSpec((), "string"),
    }

    def examples() -> Iterator[dict[str, Any]]:
        for path, label in images:
            yield {"image": read(path)[0], "label": label, "path": bytes(path.relative_to(root))}

    return [Split(root.resolve().name, examples(), specs, {"label": classes})]


def read_record_files(patterns: str) -> list[Split]:
    """The records as they are, in one split. It is named as the files are, or else `data`."""
    found = find_records(patterns)

    def records() -> Iterator[bytes]:
        try:
            for file in found.files:
                yield from read_records(file)
        except Mismatch as fault:
            raise DataError(str(fault)) from None

    shard = re.fullmatch(r"(.+)-\d+-of-\d+.*", posixpath.basename(found.files[0].path))
    return [Split(shard[1] if shard else "data", records(), found.specs, found.class_names)]


def _the_one(values: set[Any]) -> Any:
    if len(values) == 1:
        return next(iter(values))
    return None


def _read_idx(path: pathlib.Path) -> np.ndarray:
    try:
        data = (
            gzip.decompress(path.read_bytes())
            if path.suffix.lower() == ".gz"
            else path.read_bytes()
        )
        zeros, code, rank = struct.unpack_from(">HBB", data)
        shape = struct.unpack_from(f">{rank}I", data, 4)
        dtype = np.dtype(_IDX_DTYPES[code])
        is_whole = not zeros and len(data) == 4 + 4 * rank + math.prod(shape) * dtype.itemsize
    except (EOFError, KeyError, struct.error, zlib.error, gzip.BadGzipFile):
        is_whole = False
    if not is_whole:
        raise DataError(f"{path} is cut off, or is not an IDX file. Download it again.")
    return (
        np.frombuffer(data, dtype, offset=4 + 4 * rank)
        .reshape(shape)
        .astype(dtype.newbyteorder("="))
    )
