"""Three augmentations that resume exactly: Albumentations, RandAugment and mixup."""

import os
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

import input_gen as ig

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the network for a newer version.
import albumentations

TRANSFORM = albumentations.Compose([albumentations.HorizontalFlip(), albumentations.ColorJitter()])
OPERATIONS = [
    lambda image, amount: ImageOps.autocontrast(image),
    lambda image, amount: ImageOps.equalize(image),
    lambda image, amount: ImageOps.solarize(image, 256 * (1 - abs(amount))),
    lambda image, amount: ImageOps.posterize(image, 8 - round(4 * abs(amount))),
    lambda image, amount: ImageEnhance.Color(image).enhance(1 + amount),
    lambda image, amount: ImageEnhance.Contrast(image).enhance(1 + amount),
    lambda image, amount: ImageEnhance.Brightness(image).enhance(1 + amount),
    lambda image, amount: image.rotate(30 * amount),
    lambda image, amount: image.transform(
        image.size, Image.Transform.AFFINE, (1, amount / 3, 0, 0, 1, 0)
    ),
]


def flip_and_jitter(features: Any, labels: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Albumentations has its own random generator, so this seeds it for each example."""
    TRANSFORM.set_random_seed(int(rng.integers(2**31)))
    return TRANSFORM(image=features["image"]), labels


def rand_augment(features: Any, labels: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Applies two operations that it picks at random, both at one strength."""
    image = Image.fromarray(features["image"])
    for number in rng.integers(len(OPERATIONS), size=2):
        image = OPERATIONS[number](image, 0.3 * rng.choice([-1, 1]))
    return {"image": image}, labels


def mixup(features: Any, labels: Any, mode: str, seed: tf.Tensor) -> tuple[Any, Any]:
    """Blends pairs of examples. That needs a whole batch, so it is a `preprocess_fn`."""
    images = tf.cast(features["image"], tf.float32) / 255
    labels = None if labels is None else tf.one_hot(labels, 2)
    if mode == "train":
        draws = tf.random.stateless_gamma([2], seed, 0.2)
        share = draws[0] / tf.reduce_sum(draws)  # This follows a beta distribution.
        images, labels = (share * x + (1 - share) * x[::-1] for x in (images, labels))
    return {"image": images}, labels


def main() -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), dtype="uint8")
    images = ig.ArrayInputGenerator(
        {"image": pixels},
        np.arange(8) % 2,
        batch_size=4,
        transforms=[ig.PyMap(each, modes="train") for each in (flip_and_jitter, rand_augment)],
        preprocess_fn=mixup,
    )
    *_, (features, labels) = images.create_dataset("train").take(3)
    [(resumed, _)] = images.create_dataset("train", start_step=2).take(1)
    print("Resumes exactly:", np.array_equal(features["image"], resumed["image"]))
    print("Each label sums to:", np.sum(labels, axis=1).round(3).tolist())


if __name__ == "__main__":
    main()
