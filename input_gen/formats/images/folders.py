"""A folder with a subfolder of image files for each class."""

import dataclasses
import io
import itertools
import logging
import os
from collections.abc import Iterator, Sequence

import numpy as np
import PIL.Image
import PIL.ImageOps

from input_gen.engine.images.headers import PNG_DEPTH_BYTE, image_format
from input_gen.errors import DataError, Mismatch, listing
from input_gen.formats.files.ranges import RangeReader
from input_gen.formats.files.stored_files import Inode, StoredFile, local_status
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec

IMAGE = FeatureSpec((None, None, 3), dtypes.uint8, data_format="jpeg", convert=True)
"""The spec of an image file that no one has described."""

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"),
)
_LEFT_BY_SYSTEMS = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")
_SPLITS = {"train", "training", "val", "valid", "validation", "eval", "test", "testing"}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_ORIENTATION = 0x0112
_UPRIGHT = 1
_BITS_OF_A_TIFF = 0x0102
# 0xE1 begins EXIF data.
_START_OF_SCAN = b"\xff\xda"
_NO_PLAIN_SEGMENT = b"\xda\xe1\xff"
_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True)
class ImageFile:
    """`path` counts from the folder, and has forward slashes. The rest is as in `StoredFile`."""

    path: str
    label: int
    size: int
    modified: int
    inode: Inode


def find_images(
    folder: str, *, warn: bool, needs_classes: bool = True
) -> tuple[list[str], list[ImageFile]]:
    """The classes and the files, each in the order of their names.

    Args:
        needs_classes: Whether it is an error if all images lie in the folder itself.
    """
    if not os.path.isdir(folder):
        raise DataError(
            f"{folder} is no folder on a local disk. Give the one that has the classes."
        )
    top = _entries(folder)
    classes = [each for each in top if each.is_dir()]
    files = []
    strays = [each.name for each in top if not each.is_dir()]
    for label, own in enumerate(classes):
        for path, entry in _files_under(own, own.name, ()):
            try:
                if not _is_image(entry):
                    strays.append(path)
                    continue
                files.append(ImageFile(path, label, *local_status(entry.stat())))
            except OSError as error:
                raise DataError(f"{entry.path} cannot be read: {error.strerror}.") from None
    names = [each.name for each in classes]
    if not (files or needs_classes):
        images = [each for each in top if each.is_file() and _is_image(each)]
        files = [ImageFile(each.name, 0, *local_status(each.stat())) for each in images]
        names = []
        strays = sorted(set(strays) - {each.name for each in images})
    if not files:
        raise DataError(
            f"{folder} has no images in subfolders. Give the folder that has a subfolder for each "
            "class, as in FOLDER/cat/1.jpg."
        )
    if _SPLITS.issuperset(map(str.lower, names)) and any(x.path.count("/") > 1 for x in files):
        raise DataError(
            f"The subfolders of {folder} are {listing(names)}, which look like splits and not "
            f"like classes. Give one of them, such as {os.path.join(folder, names[-1])}."
        )
    if warn and strays:
        _log.warning(
            "Passed over %d file(s) in %s that are no images, or in no class's folder, such as %r.",
            *(len(strays), folder, strays[0]),
        )
    if warn and names and (empty := set(names) - {names[x.label] for x in files}):
        _log.warning("%s has no image of %s, which keeps its label.", folder, listing(empty))
    return names, files


class ImageFiles:
    """Reads the files of many images in one call."""

    def __init__(self, files: Sequence[StoredFile]) -> None:
        self._files = files
        self._sizes = np.array([file.size for file in files], np.int64)
        self._reader = RangeReader(files)

    def read(self, numbers: np.ndarray) -> list[bytes]:
        """Each as an upright JPEG or PNG."""
        edges = offsets_of(self._sizes[numbers])
        data = np.empty(edges[-1], np.uint8)
        try:
            self._reader.read(numbers, np.zeros_like(numbers), edges, data)
        except DataError:  # Some file has changed or is gone, which is the fault of its row alone.
            return [read_image(self._files[number].path) for number in numbers.tolist()]
        stretches = itertools.pairwise(edges.tolist())
        return [upright(data[start:stop].tobytes()) for start, stop in stretches]


def read_image(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return upright(file.read())
    except OSError as error:
        raise Mismatch("damaged", "", f"the file cannot be read: {error.strerror}.") from None


def as_encoded_image(spec: FeatureSpec) -> FeatureSpec:
    """Either format's spec decodes both, but only a PNG's allows for alpha and for 16 bits."""
    if spec.dtype == dtypes.string or spec.data_format:
        return spec
    is_plain = spec.shape[-1:] != (4,) and spec.dtype != dtypes.uint16
    return spec.replace(data_format="jpeg" if is_plain else "png")


def require_whole_depth(data: bytes, spec: FeatureSpec) -> bytes:
    """`IMAGE` converts colours, which no one has asked it to do at the cost of the lower 8 bits."""
    is_deep = image_format(data) == "png" and data[PNG_DEPTH_BYTE : PNG_DEPTH_BYTE + 1] == b"\x10"
    if is_deep and spec == IMAGE.replace(name=spec.name):
        raise Mismatch(
            "dtype",
            str(spec.name),
            "has 16 bits for each value, and the inferred spec would keep only 8. Give it a spec "
            "such as FeatureSpec((None, None, 1), 'uint16').",
        )
    return data


def upright(data: bytes) -> bytes:
    """A JPEG or a PNG that is upright. Only other files are decoded here."""
    if image_format(data) == "png" or (image_format(data) and not _may_have_exif(data)):
        return data
    try:
        with PIL.Image.open(io.BytesIO(data)) as image:
            if image_format(data) and image.getexif().get(_ORIENTATION, _UPRIGHT) == _UPRIGHT:
                return data
            bits = np.max(getattr(image, "tag_v2", {}).get(_BITS_OF_A_TIFF, 8))
            if bits > 8 and len(image.getbands()) > 1:  # Pillow would keep only the upper 8.
                raise Mismatch("dtype", "image", "is a TIFF of 16-bit colours. Save it as a PNG.")
            turned = _for_png(PIL.ImageOps.exif_transpose(image))
            turned.save(result := io.BytesIO(), "png", compress_level=0)
    except Mismatch:
        raise
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        return data  # Decoding will refuse it, and say why.
    return result.getvalue()


def _may_have_exif(jpeg: bytes) -> bool:
    """Goes from one segment of metadata to the next, as a search would hold the GIL for long."""
    at = 2
    while jpeg[at : at + 1] == b"\xff" and jpeg[at + 1 : at + 2] not in _NO_PLAIN_SEGMENT:
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
    return jpeg[at : at + 2] != _START_OF_SCAN


def _for_png(image: PIL.Image.Image) -> PIL.Image.Image:
    if image.mode in _PNG_MODES:
        return image
    if not image.mode.startswith(("I", "F")):
        return image.convert("RGBA" if image.mode[-1] in "Aa" else "RGB")
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise Mismatch(
            "dtype",
            "image",
            f"holds {values.dtype} values, and only images of 8 or 16 bits are read. Save it "
            "so, or give its array to IndexedInputGenerator.",
        )
    return PIL.Image.fromarray(values.astype(np.uint16))


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(SUFFIXES):
        return True
    if not entry.is_file():
        return False
    with open(entry, "rb") as file:
        return bool(image_format(file.read(8)))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            own = [x for x in found if x.name[0] != "." and x.name.lower() not in _LEFT_BY_SYSTEMS]
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}. Mend its rights.") from None
    return sorted(own, key=lambda each: each.name)


def _files_under(
    folder: os.DirEntry[str], path: str, above: tuple[str, ...]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    for entry in _entries(folder.path):
        if entry.is_dir():
            yield from _files_under(entry, f"{path}/{entry.name}", (*above, real))
        else:
            yield f"{path}/{entry.name}", entry
