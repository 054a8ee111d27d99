"""Data sets in plain Python, and other libraries' loaders of them. It imports no TensorFlow."""

import collections
import io
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

BATCH_SIZE = 64

_SIDE, _SIZE = 280, (224, 224)


class Sentences:
    """Counts the letter trigrams of made-up sentences, by their hashes."""

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> Any:
        text = " ".join(f"w{(index + 1) * n * 7919 % 100_003}" for n in range(200))
        trigrams = collections.Counter(text[at : at + 3] for at in range(len(text) - 2))
        counts = [0.0] * 64
        for trigram, count in trigrams.items():
            counts[sum(map(ord, trigram)) % 64] += count
        return np.array(counts, np.float32), index % 2


class Augmented:
    """JPEG files, each with a random crop, a flip and colour jitter."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        photo = _cropped(Image.open(self._paths[index]))
        if random.random() < 0.5:
            photo = photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            photo = change(photo).enhance(random.uniform(0.6, 1.4))
        return np.array(photo), index % 10


def plain_loop(dataset: Any) -> Iterator[Any]:
    while True:
        items = [dataset[random.randrange(len(dataset))] for _ in range(BATCH_SIZE)]
        yield [np.array(column) for column in zip(*items, strict=True)]


def pytorch(dataset: Any, workers: int) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    options = {"num_workers": workers, "drop_last": True, "persistent_workers": True}
    loader = DataLoader(dataset, BATCH_SIZE, True, **options)
    return (batch for _ in itertools.count() for batch in loader)


def grain(dataset: Any, workers: int, *, in_processes: bool) -> Iterable[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(dataset).shuffle(0).repeat().batch(BATCH_SIZE)
    if not in_processes:
        return batches.to_iter_dataset(grain.ReadOptions(workers, 2 * workers))
    options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=2)
    return batches.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(options)


def webdataset(paths: list[str], workers: int) -> Iterable[Any]:
    import webdataset as wds

    samples = wds.WebDataset(paths, resampled=True, shardshuffle=False).shuffle(1000)
    batches = samples.map(_decoded).batched(BATCH_SIZE)
    return wds.WebLoader(batches, batch_size=None, num_workers=workers)


def _decoded(sample: dict[str, Any]) -> Any:
    return np.array(_cropped(Image.open(io.BytesIO(sample["jpg"])))), int(sample["cls"])


def _cropped(photo: Image.Image) -> Image.Image:
    left, top = (random.randrange(size - _SIDE) for size in photo.size)
    return photo.resize(_SIZE, Image.Resampling.BILINEAR, (left, top, left + _SIDE, top + _SIDE))
