"""Records of the Object Detection API: python boxes_follow_the_crop.py RECORDS DIR"""

import sys
from typing import Any

import tensorflow as tf

import input_gen as ig

SIDES, fit = ("ymin", "xmin", "ymax", "xmax"), ig.RandomResizedCrop(area=(0.4, 1.0))
image = ig.FeatureSpec((64, 64, 3), "float32", name="image/encoded", data_format="jpeg", fit=fit)
sides = {x: ig.FeatureSpec((None,), "float32", name=f"image/object/bbox/{x}") for x in SIDES}


def follow_the_crop(features: Any, labels: Any) -> Any:
    corner, far = (tf.tile(x, [2]) for x in tf.split(features.pop("image_box"), 2))
    if labels is None:  # A request has none.
        return features, None
    boxes = (tf.stack([labels[x] for x in SIDES], axis=1) - corner) / (far - corner)
    boxes = tf.clip_by_value(boxes, 0, 1)
    return features, {"boxes": boxes[tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1)]}


class Detector(ig.Model):  # It says which of 8x8 cells have their centres in a box.
    def network(self) -> Any:
        convs = [tf.keras.layers.Conv2D(n, 3, 2, "same", activation="relu") for n in (8, 16, 16)]
        return tf.keras.Sequential([*convs, tf.keras.layers.Dense(1)])

    def loss(self, outputs: Any, labels: Any) -> Any:
        top, left, bottom, right = tf.unstack(labels["boxes"][:, None, None], axis=-1)
        y, x = ((tf.range(8.0) + 0.5)[:, None, None] / 8, (tf.range(8.0) + 0.5)[:, None] / 8)
        is_in = tf.reduce_any((top < y) & (y < bottom) & (left < x) & (x < right), -1, True)
        return tf.reduce_mean(tf.nn.softplus(tf.where(is_in, -outputs, outputs)), [1, 2, 3])


specs: Any = {"feature_spec": {"image": image.replace(keep_box=True)}, "label_spec": sides}
data = ig.FilePatternInputGenerator(sys.argv[1], transforms=[ig.Map(follow_the_crop)], **specs)
model, model_dir = Detector(learning_rate=0.01), sys.argv[2]
print(ig.train_eval(model, data, data, model_dir=model_dir, max_steps=150))
ig.export(model, data, model_dir=model_dir, export_dir=f"{model_dir}/export")
