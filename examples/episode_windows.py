"""A robot's action from its last three frames: python episode_windows.py TFDS_FOLDER DIR"""

import sys
from typing import Any

import tensorflow as tf

import input_gen as ig

frames = ig.FeatureSpec((None, 64, 64, 3), "float32", name="steps/observation/image_0")
states = ig.FeatureSpec((None, 7), "float32", name="steps/observation/state")


class Policy(ig.Model):
    feature_spec = {"frames": frames, "states": states}
    label_spec = ig.FeatureSpec((None, 7), "float32", name="steps/action")

    def network(self) -> Any:
        layers = tf.keras.layers
        inputs = {"frames": layers.Input((3, 64, 64, 3)), "states": layers.Input((3, 7))}
        seen = layers.Conv2D(8, 8, 8, activation="relu")(inputs["frames"])
        both = [layers.GlobalAveragePooling3D()(seen), layers.Flatten()(inputs["states"])]
        hidden = layers.Dense(64, "relu")(layers.Concatenate()(both))
        return tf.keras.Model(inputs, layers.Dense(7)(hidden))

    def loss(self, outputs: Any, labels: Any) -> Any:
        return tf.reduce_mean((outputs - labels[:, -1]) ** 2, axis=1)


splits = {"train": "train", "eval": "val", "predict": "val"}
data = ig.TFDSInputGenerator(sys.argv[1], split=splits, transforms=[ig.Windows(3)], batch_size=16)
model, model_dir = Policy(learning_rate=3e-3), sys.argv[2]
print(ig.train_eval(model, data, data, model_dir=model_dir, max_steps=150))
ig.export(model, data, model_dir=model_dir, export_dir=f"{model_dir}/export")
