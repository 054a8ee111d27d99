"""Recognizes files that are sound, but are not TFRecord files, and says how to read them."""

import contextlib
import re
import zlib

from input_gen.errors import DataError
from input_gen.formats.files.stored_files import read_bytes
from input_gen.formats.records.tfrecord.files import (
    RecordFile,
    is_header,
    list_file,
    with_compression,
)

_HEAD_BYTES = 1024
_TABLE = "Read it with TableInputGenerator"
_ROWS = "Yield its rows to GeneratorInputGenerator, or save it as Parquet for TableInputGenerator"
_IMAGES = "Read its folder with ImageFolderInputGenerator, or use `input-gen convert --image_dir`"
_ARRAYS = "Load it with NumPy for ArrayInputGenerator, or use `input-gen convert --npz`"
_YIELD = "yield the examples to GeneratorInputGenerator"
_TEXT = rb"[^\x00-\x08\x0e-\x1f]*\Z"
_FORMATS = (
    (rb"PAR1", "a Parquet file", _TABLE),
    (rb"ARROW1", "an Arrow file", _TABLE),
    (rb"ORC[^\w ,;]", "an ORC file", _TABLE),
    (rb"Obj\x01", "an Avro file", _ROWS),
    (
        rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        "an ArrayRecord file",
        "Yield its examples to GeneratorInputGenerator, or have TFDS prepare it as 'tfrecord'",
    ),
    (rb"\xff\xd8\xff", "a JPEG image", _IMAGES),
    (rb"\x89PNG", "a PNG image", _IMAGES),
    (
        rb"(?s).{257}ustar",
        "a tar archive",
        "Read it with WebDatasetInputGenerator, or `input-gen show`",
    ),
    (
        rb"(?s)RIFF.{4}WAVE|fLaC|OggS|ID3",
        "a sound file",
        "Give the files' paths to ArrayInputGenerator, and decode them in a PyMap",
    ),
    (rb"\x89HDF", "an HDF5 file", f"Open it with h5py, and {_YIELD}"),
    (rb"\x93NUMPY", "a NumPy file", _ARRAYS),
    (rb"PK\x03\x04", "a ZIP or .npz file", _ARRAYS),
    (rb"(\xef\xbb\xbf)?\s*[{\[]" + _TEXT, "a JSON file", _TABLE),
    (rb"(?=[^\n]*[,;\t|]|[^\n]*\n[^\n]*\n)" + _TEXT, "a CSV or other text file", _TABLE),
)


def inspected(file: RecordFile) -> RecordFile:
    """The file with its compression, unless it is of another format."""
    file, head = _with_head(file)
    for pattern, name, remedy in () if is_header(head) else _FORMATS:
        if re.match(pattern, head):
            raise DataError(f"{file.path} is {name}, not a TFRecord file. {remedy}.")
    return file


def holds_records(path: str) -> bool:
    """Whether it begins as a TFRecord file does."""
    return is_header(_with_head(list_file(path))[1])


def _with_head(file: RecordFile) -> tuple[RecordFile, bytes]:
    file = with_compression(file, head := read_bytes(file, 0, _HEAD_BYTES))
    if file.compression:
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, _HEAD_BYTES)
    return file, head
