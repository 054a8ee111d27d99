"""PyTorch's DataLoader and Grain over data in memory, an example at a time as their guides do."""

import io
import itertools
import os
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

_CORES = os.cpu_count() or 1


class Photographs:
    def __init__(self, pattern: str) -> None:
        records = tf.data.TFRecordDataset(tf.io.gfile.glob(pattern)).as_numpy_iterator()
        examples = map(tf.train.Example.FromString, records)
        self._encoded = [x.features.feature["image"].bytes_list.value[0] for x in examples]

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, index: int) -> Any:
        photo = Image.open(io.BytesIO(self._encoded[index]))
        left, top = (random.randrange(size - 280) for size in photo.size)
        box = (left, top, left + 280, top + 280)
        return np.array(photo.resize((224, 224), Image.Resampling.BILINEAR, box)), index % 10


def pytorch(source: Photographs, batch_size: int) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    loader = DataLoader(
        source, batch_size, True, num_workers=_CORES, drop_last=True, persistent_workers=True
    )
    return ((x.float().div_(255), y) for _ in itertools.count() for x, y in loader)


def grain(source: Photographs, batch_size: int) -> Iterable[Any]:
    import grain

    batches = grain.MapDataset.source(source).shuffle(0).repeat().batch(batch_size)
    scaled = batches.map(lambda batch: (batch[0] / np.float32(255), batch[1]))
    return scaled.to_iter_dataset(grain.ReadOptions(_CORES, 4 * _CORES))
