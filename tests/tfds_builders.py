"""Real TFDS builders that prepare local data."""

import numpy as np
import tensorflow_datasets as tfds

import input_gen as ig
from tests.helpers import SAMPLE, gradient

features = tfds.features


class Assorted(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.2.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="small"),)

    def _info(self):
        kinds = {
            "id": np.int64,
            "text": features.Text(),
            "image": features.Image(shape=(None, None, 3)),
            "label": features.ClassLabel(names=["even", "odd"]),
            "box": features.BBoxFeature(),
            "tokens": features.Sequence(np.int32),
            "nested": features.Sequence(features.Sequence(np.int64)),
            "zipped": features.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"),
            "steps": features.Dataset(
                {"seen": {"frame": features.Image(shape=(4, 4, 3))}, "last": np.bool_}
            ),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=features.FeaturesDict(kinds), supervised_keys=("image", "label")
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(40)),
            "test": self._generate_examples(range(40, 45)),
        }

    def _generate_examples(self, numbers):
        for n in numbers:
            yield (
                n,
                {
                    "id": n,
                    "text": f"número {n}",
                    "image": gradient(4 + n % 3, 5),
                    "label": n % 2,
                    "box": features.BBox(0.0, 0.25, 0.5, 1.0),
                    "tokens": list(range(n % 4)),
                    "nested": [[n], [1, 2]],
                    "zipped": np.array([n, 0.1]),
                    "steps": [
                        {"seen": {"frame": gradient(4, 4)}, "last": step == n % 2}
                        for step in range(1 + n % 2)
                    ],
                },
            )


class ByHand(Assorted):
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Ask for images.zip."

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(dl_manager.manual_dir.iterdir())}


class FashionSample(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        kinds = {
            "image": features.Image(shape=(28, 28, 1)),
            "label": features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=features.FeaturesDict(kinds), supervised_keys=("image", "label")
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield from enumerate(ig.FilePatternInputGenerator(SAMPLE / "test-*").read_examples())
