"""Tells spoken words apart: python keyword_spotter.py SOUNDS DIR

SOUNDS has a folder of WAV or FLAC files for each word, as Speech Commands does. Each holds up to a
second at 16 kHz.
"""

import pathlib
import sys
from typing import Any

import numpy as np
import soundfile
import tensorflow as tf

import input_gen as ig

SAMPLES = 16_000


def load(features: Any, labels: Any, mode: str, rng: np.random.Generator) -> Any:
    sound, rate = soundfile.read(features["path"].decode(), dtype="float32", always_2d=True)
    if rate != SAMPLES or len(sound) > SAMPLES:
        raise ValueError(f"It has {len(sound)} samples at {rate} Hz.")
    wave = np.pad(sound.mean(axis=1), (0, SAMPLES - len(sound)))
    if mode == "train":
        wave = np.roll(wave, rng.integers(-1600, 1600)) + rng.normal(0, 0.005, SAMPLES)
    return {"wave": wave}, labels


class Spotter(ig.Model):
    def network(self) -> Any:
        layers, wave = tf.keras.layers, tf.keras.layers.Input([SAMPLES])
        x = tf.math.log1p(tf.abs(tf.signal.stft(wave, 256, 256)))
        x = layers.GlobalMaxPooling1D()(layers.Conv1D(32, 5, activation="relu")(x))
        return tf.keras.Model({"wave": wave}, layers.Dense(len(words))(x))

    def loss(self, outputs: Any, labels: Any) -> Any:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)

    def metrics(self, outputs: Any, labels: Any) -> Any:
        return {"accuracy": tf.cast(tf.equal(tf.argmax(outputs, 1), labels), tf.float32)}


folder, model_dir = pathlib.Path(sys.argv[1]), sys.argv[2]
paths = sorted(x for x in folder.glob("[!_]*/*") if x.suffix.lower() in (".wav", ".flac"))
words = sorted({path.parent.name for path in paths})
files = {"path": list(map(str, paths))}, [words.index(path.parent.name) for path in paths]
train, test = (
    ig.ArrayInputGenerator(*files, transforms=[ig.Split("path", *share), ig.PyMap(load)])
    for share in ((0, 0.8), (0.8, 1))
)
model = Spotter(
    feature_spec={"wave": ig.FeatureSpec((SAMPLES,), "float32")},
    label_spec=ig.FeatureSpec((), "int64"),
    learning_rate=0.01,
)
print(ig.train_eval(model, train, test, model_dir=model_dir, max_steps=60))
ig.export(model, train, model_dir=model_dir, export_dir=f"{model_dir}/export")
