"""What is seen of one stored feature, gathered value list by value list."""

import collections
import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.engine.images.codec import decode_image
from input_gen.engine.images.headers import image_format
from input_gen.engine.images.jpegs import is_turned
from input_gen.errors import Mismatch
from input_gen.formats.records.example.encode import LIST_DTYPES
from input_gen.formats.records.example.messages import values_of
from input_gen.specs import dtypes
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec, Shape

_MOST_DISTINCT_VALUES = 10_000
_LONGEST_COUNTED_VALUE = 200
_LONGEST_COUNTED_LIST = 64
_COMMONEST = 3


class Range:
    def __init__(self) -> None:
        self.least = math.inf
        self.most = -math.inf

    def add(self, least: Any, most: Any = None) -> None:
        self.least = min(self.least, least)
        self.most = max(self.most, least if most is None else most)

    def pair(self) -> list[Any] | None:
        if self.least <= self.most:
            return [self.least, self.most]
        return None

    def size(self) -> int | None:
        """The one value that was seen, or `None` if there were several."""
        if self.least == self.most:
            return int(self.least)
        return None


class FeatureStatistics:
    """The memory that it takes does not grow with the data."""

    def __init__(self, name: str, is_sequence: bool, declared: FeatureSpec | None) -> None:
        self.name = name
        self.is_sequence = is_sequence
        is_raw = declared and declared.data_format == "raw" and declared.dtype.is_floating
        self._raw_floats = numpy_dtype(declared.dtype) if declared and is_raw else None
        self._records = self._with_values = self._empty_lists = self._numbers = 0
        self._sum = 0.0
        self._kinds: collections.Counter[str] = collections.Counter()
        self._values: collections.Counter[Any] = collections.Counter()
        self._images: collections.Counter[tuple[str, int, int]] = collections.Counter()
        self._strings = self._binary = self._not_finite = self._turned = 0
        self._steps = Range()
        self._lengths = Range()
        self._range = Range()
        self._bytes = Range()
        self._heights = Range()
        self._widths = Range()

    def add(self, lists: Sequence[Any]) -> None:
        """One record's lists: one for each step of a sequence, and otherwise just one."""
        self._records += 1
        self._steps.add(len(lists))
        filled = [feature for feature in lists if values_of(feature)]
        self._with_values += bool(filled)
        self._empty_lists += len(lists) - len(filled)
        self._kinds.update(filter(None, (feature.WhichOneof("kind") for feature in lists)))
        for feature in filled:
            values = list(values_of(feature))
            self._lengths.add(len(values))
            if feature.HasField("bytes_list"):
                for value in values:
                    self._add_bytes(value)
            else:
                self._add_numbers(values)

    def spec(self, records: int) -> FeatureSpec:
        """The spec that reads all that was seen in this many records."""
        length = self._lengths.size() if self._with_values else 1
        dtype = self._dtype()
        shape: Shape = () if length == 1 else (length,)
        options: dict[str, Any] = {"is_sequence": self.is_sequence}
        image = self._image()
        if image:
            options["data_format"], dtype, channels = image
            shape = (*shape, self._heights.size(), self._widths.size(), channels)
        if self._records < records or (self._empty_lists and length):
            options["default"] = () if not length else b"" if dtype == dtypes.string else 0
        return FeatureSpec(shape, dtype, **options)

    def facts(self, records: int) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "type": self._dtype().name if self._kinds else None,
            "steps": self._steps.pair() if self.is_sequence else None,
            "length": self._lengths.pair(),
            "missing": 1 - self._with_values / records,
            "range": self._range.pair(),
            "mean": self._sum / self._numbers if self._numbers else None,
            "not_finite": self._not_finite,
            "bytes": self._bytes.pair(),
            "commonest": self._values.most_common(_COMMONEST),
            "image": None,
            "notes": self._notes(),
        }
        if self._image():
            facts["image"] = {
                "formats": sorted({found for found, _, _ in self._images}),
                "height": self._heights.pair(),
                "width": self._widths.pair(),
                "channels": sorted({channels for _, _, channels in self._images}),
                "with_exif_orientation": self._turned,
            }
        return facts

    def _add_numbers(self, values: list[Any]) -> None:
        finite = list(filter(math.isfinite, values))
        if finite:
            self._range.add(min(finite), max(finite))
            self._sum = self._sum + sum(finite)
            self._numbers = self._numbers + len(finite)
        self._not_finite += len(values) - len(finite)
        if len(values) <= _LONGEST_COUNTED_LIST:
            self._count(finite)

    def _add_bytes(self, value: bytes) -> None:
        self._strings += 1
        self._bytes.add(len(value))
        if self._raw_floats is not None:
            floats = np.frombuffer(value, self._raw_floats, len(value) // self._raw_floats.itemsize)
            self._not_finite += int(np.count_nonzero(~np.isfinite(floats)))
        found = image_format(value)
        if found:
            with contextlib.suppress(Mismatch):
                pixels = decode_image(value, self.name)
                self._images[found, pixels.itemsize, pixels.shape[2]] += 1
                self._heights.add(pixels.shape[0])
                self._widths.add(pixels.shape[1])
                self._turned += found == "jpeg" and is_turned(value)
        text = value[:_LONGEST_COUNTED_VALUE].decode(errors="replace")
        if "\ufffd" in text[:-1] or "\0" in text:
            self._binary += 1
        elif len(value) <= _LONGEST_COUNTED_VALUE:
            self._count([text])

    def _count(self, values: list[Any]) -> None:
        is_full = len(self._values) >= _MOST_DISTINCT_VALUES
        self._values.update(value for value in values if not is_full or value in self._values)

    def _dtype(self) -> dtypes.DType:
        if self._kinds:
            return LIST_DTYPES[self._kinds.most_common(1)[0][0]]
        return dtypes.string

    def _image(self) -> tuple[str, dtypes.DType, int] | None:
        """The format, dtype and channels that hold every image, if most values are images."""
        if self._images.total() * 2 <= self._strings:
            return None
        formats, depths, channels = (set(each) for each in zip(*self._images, strict=True))
        dtype = {(1,): dtypes.uint8, (2,): dtypes.uint16}.get(tuple(depths), dtypes.float32)
        return "png" if "png" in formats else "jpeg", dtype, 4 if 2 in channels else max(channels)

    def warnings(self) -> list[str]:
        """The notes that hold even where the spec is known."""
        notes = []
        if self._not_finite:
            notes.append(f"NaN or infinity is in {self._not_finite:,} of its values.")
        if self._turned:
            notes.append(
                f"{self._turned:,} of its images have an EXIF orientation, which decoding ignores."
            )
        return notes

    def _notes(self) -> list[str]:
        notes = self.warnings()
        if not self._kinds:
            notes.append("It never has a value, so its type cannot be known.")
        if len(self._kinds) > 1:
            kinds = ", ".join(
                f"{kind} {count:,} times" for kind, count in self._kinds.most_common()
            )
            notes.append(f"Its type varies ({kinds}), so no spec reads every record.")
        if self._image() and (broken := self._strings - self._images.total()):
            notes.append(f"{broken:,} of its values do not decode as images.")
        if self._binary and not self._image():
            notes.append(
                "It holds binary data, whose dtype and shape cannot be known from the bytes. If "
                "it is an array, set those two and data_format='raw'."
            )
        return notes
