"""PyTorch's DataLoader and Grain over data in memory, an example at a time as their guides do."""

import io
import itertools
import os
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

_CORES = os.cpu_count() or 1


class Arrays:
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self._images, self._labels = images, labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> Any:
        return self._images[index], self._labels[index]


class Photographs:
    def __init__(self, encoded: Sequence[bytes]) -> None:
        self._encoded = encoded

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, index: int) -> Any:
        photo = Image.open(io.BytesIO(self._encoded[index]))
        left, top = (random.randrange(size - 280) for size in photo.size)
        box = (left, top, left + 280, top + 280)
        return np.array(photo.resize((224, 224), Image.Resampling.BILINEAR, box)), index % 10


def pytorch(source: Arrays | Photographs, batch_size: int) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    # Worker processes pay only where an example is costly.
    workers = _CORES if isinstance(source, Photographs) else 0
    loader = DataLoader(
        source,
        batch_size,
        True,
        num_workers=workers,
        drop_last=True,
        persistent_workers=workers > 0,
    )
    return ((x.float().div_(255), y) for _ in itertools.count() for x, y in loader)


def grain(source: Arrays | Photographs, batch_size: int) -> Iterable[Any]:
    import grain

    batches = grain.MapDataset.source(source).shuffle(0).repeat().batch(batch_size)
    scaled = batches.map(lambda batch: (batch[0] / np.float32(255), batch[1]))
    threads = _CORES if isinstance(source, Photographs) else 0
    return scaled.to_iter_dataset(grain.ReadOptions(threads, 4 * threads))
