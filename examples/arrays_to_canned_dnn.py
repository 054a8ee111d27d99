"""NumPy arrays into the canned DNNClassifier: python arrays_to_canned_dnn.py DIR [--scalars]"""

import sys

import fashion_mnist
import tensorflow as tf

import input_gen as ig

scalars = "--scalars" in sys.argv  # Each of the 784 pixels as a feature of its own.


def generator(split: str) -> ig.InputGenerator:
    images, labels = fashion_mnist.load(split)
    pixels = images.reshape(-1, 784) / 255  # float64, and the labels are uint8.
    features = {f"p{n}": pixels[:, n] for n in range(784)} if scalars else {"pixels": pixels}
    return ig.ArrayInputGenerator(features, labels, batch_size=128, num_epochs=1 if scalars else 12)


shapes = {f"p{n}": 1 for n in range(784)} if scalars else {"pixels": 784}
columns = [tf.feature_column.numeric_column(key, size) for key, size in shapes.items()]
dnn = ig.load_estimator().DNNClassifier([100], columns, sys.argv[1], n_classes=10, optimizer="Adam")
dnn.train(generator("train").create_dataset_input_fn("train"))
print(f"accuracy {dnn.evaluate(generator('test').create_dataset_input_fn('eval'))['accuracy']:.4f}")
