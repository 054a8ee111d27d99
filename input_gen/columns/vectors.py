"""Lists of numbers that lie end to end, so that taking some of them needs no loop in Python."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.base.offsets import offsets_of
from input_gen.columns.rows import Spans, compacted


@dataclasses.dataclass(frozen=True)
class Vectors(Sequence[np.ndarray]):
    """A sequence of vectors of one dtype. Each is a span of bytes."""

    spans: Spans
    dtype: np.dtype

    @classmethod
    def of(cls, rows: Any) -> "Vectors | None":
        """A copy of a Python list, if all its rows are such vectors."""
        if not isinstance(rows, list) or set(map(type, rows)) != {np.ndarray}:
            return None
        dtype, lengths = rows[0].dtype, np.array([each.nbytes for each in rows])
        if {(x.dtype, x.ndim) for x in rows} != {(dtype, 1)} or dtype.kind not in "biuf":
            return None
        data = np.concatenate(rows, dtype=dtype).view(np.uint8)
        return cls(Spans(data, offsets_of(lengths)[:-1], lengths), dtype)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice | np.ndarray):
            return Vectors(self.spans[rows], self.dtype)
        return self.spans.data[self.spans.starts[rows] :][: self.spans.lengths[rows]].view(
            self.dtype
        )

    def joined(self) -> tuple[np.ndarray, np.ndarray]:
        """All their values, and the length of each."""
        return compacted(self.spans).data.view(
            self.dtype
        ), self.spans.lengths // self.dtype.itemsize
