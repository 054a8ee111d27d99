"""images/NAME.jpg with masks/NAME.png, as in Pascal VOC: python segmentation.py FOLDER DIR"""

import pathlib
import sys
from typing import Any

import tensorflow as tf

import input_gen as ig

folder, model_dir, CLASSES, IGNORED = pathlib.Path(sys.argv[1]), sys.argv[2], 21, 255


class Segmenter(ig.Model):
    feature_spec = {
        "image": ig.FeatureSpec(
            (32, 32, 3), "float32", data_format="jpeg", fit=ig.RandomResizedCrop(area=(0.5, 1))
        )
    }
    label_spec = ig.FeatureSpec((32, 32, 1), "int32", data_format="png", fit=ig.MaskOf("image"))

    def network(self) -> Any:
        conv = tf.keras.layers.Conv2D
        return tf.keras.Sequential([conv(16, 3, 1, "same", activation="relu"), conv(CLASSES, 1)])

    def loss(self, outputs: Any, labels: Any) -> Any:
        wanted = tf.one_hot(labels[..., 0], CLASSES)  # All zeros where a pixel is ignored.
        return tf.reduce_mean(-tf.reduce_sum(wanted * tf.nn.log_softmax(outputs), -1), [1, 2])

    def metrics(self, outputs: Any, labels: Any) -> Any:
        is_right = tf.argmax(outputs, -1, tf.int32)[..., None] == labels
        counts = [tf.math.count_nonzero(x, [1, 2, 3]) for x in (is_right, labels != IGNORED)]
        return {"pixel_accuracy": counts[0] / counts[1]}


pairs = [(x, folder / "masks" / f"{x.stem}.png") for x in sorted(folder.glob("images/*.jpg"))]
data = ig.IndexedInputGenerator([({"image": x.read_bytes()}, y.read_bytes()) for x, y in pairs])
model = Segmenter(learning_rate=0.02)
print(ig.train_eval(model, data, data, model_dir=model_dir, max_steps=150))
ig.export(model, data, model_dir=model_dir, export_dir=f"{model_dir}/export")
