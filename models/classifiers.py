"""An MLP and a convolutional classifier. Their default specs are those of Fashion-MNIST."""

from collections.abc import Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig
from input_gen import modeling

from .common import CLASS_SPEC, IMAGE_SPEC, as_float, class_ids, mlp


class Classifier(ig.Model):
    """Supplies the loss, accuracy and predictions of a classifier with integer class labels.

    A subclass implements `network`, which must output one logit for each class. The default specs
    are those of Fashion-MNIST: a uint8 `image` of shape `(28, 28, 1)`, and an int64 `label`.
    """

    feature_spec = IMAGE_SPEC
    label_spec = CLASS_SPEC

    def loss(self, outputs: tf.Tensor, labels: Any) -> tf.Tensor:
        """Returns the softmax cross-entropy of each example."""
        return tf.nn.sparse_softmax_cross_entropy_with_logits(class_ids(labels), outputs)

    def metrics(self, outputs: tf.Tensor, labels: Any) -> Mapping[str, tf.Tensor]:
        """Returns the metric `accuracy`."""
        return {"accuracy": tf.equal(tf.argmax(outputs, 1, tf.int32), class_ids(labels))}

    def predictions(self, outputs: tf.Tensor) -> Mapping[str, tf.Tensor]:
        """Returns the most likely class as `class_id`, and the softmax as `probabilities`."""
        return {
            "class_id": tf.argmax(outputs, 1, tf.int32),
            "probabilities": tf.nn.softmax(outputs),
        }


@gin.configurable(module="input_gen_models")
class MLPClassifier(Classifier):
    """Classifies with dense layers over all the features, flattened and concatenated.

    The features must be dense numbers of fixed shapes. The default specs are those of `Classifier`.

    Args:
        num_classes: The number of classes.
        hidden_units: The width of each hidden layer.
        batch_norm: Whether each hidden layer uses batch normalization.
        dropout: The dropout rate after each hidden layer.
        **options: See `Model`.
    """

    def __init__(
        self,
        *,
        num_classes: int = 10,
        hidden_units: Sequence[int] = (256,),
        batch_norm: bool = False,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.num_classes = num_classes
        self.hidden_units = hidden_units
        self.batch_norm = batch_norm
        self.dropout = dropout

    def declare_data(self) -> modeling.Declared:
        return modeling.Declared(classes=self.num_classes, takes_fractions=True)

    def network(self) -> Any:
        """Returns the dense layers, which output one logit for each class."""
        return mlp(self.hidden_units, self.num_classes, self.batch_norm, self.dropout)


@gin.configurable(module="input_gen_models")
class ConvClassifier(Classifier):
    """Classifies images with a small convolutional network.

    It takes one feature, of shape `(height, width, channels)`. The default specs are those of
    `Classifier`.

    Args:
        num_classes: The number of classes.
        filters: The number of channels in each block of convolution, pooling and batch
            normalization. Each block halves the height and the width.
        dense_units: The width of the dense layer that follows the blocks.
        dropout: The dropout rate before and after that dense layer.
        flip: Whether training flips images left to right at random.
        max_shift: The most pixels by which training shifts an image at random, along each axis.
        **options: See `Model`.
    """

    def __init__(
        self,
        *,
        num_classes: int = 10,
        filters: Sequence[int] = (32, 64),
        dense_units: int = 128,
        dropout: float = 0.0,
        flip: bool = False,
        max_shift: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.num_classes = num_classes
        self.filters = filters
        self.dense_units = dense_units
        self.dropout = dropout
        self.flip = flip
        self.max_shift = max_shift

    def preprocess(self, features: Any, labels: Any, mode: str, seed: tf.Tensor) -> tuple[Any, Any]:
        """Augments the images in training, and converts them to floats (uint8 to [0, 1])."""
        images = tf.nest.flatten(features)
        if len(images) != 1 or images[0].shape.rank != 4:
            raise ig.SpecError(
                "ConvClassifier takes one feature, of shape (height, width, channels), but it gets "
                f"batches of {tf.nest.map_structure(lambda x: tuple(x.shape), features)}."
            )
        image = self._augment(images[0], seed) if mode == "train" else images[0]
        return tf.nest.pack_sequence_as(features, [as_float(image)]), labels

    def network(self) -> Any:
        """Returns the convolutional network, which outputs one logit for each class."""
        layers = tf.keras.layers
        network = tf.keras.Sequential()
        for filters in self.filters:
            network.add(layers.Conv2D(filters, 3, padding="same", use_bias=False))
            network.add(layers.MaxPool2D())  # First, so that the rest has a quarter of the work.
            network.add(layers.BatchNormalization(momentum=0.9))
            network.add(layers.ReLU())
        network.add(layers.Flatten())
        network.add(layers.Dropout(self.dropout))
        network.add(layers.Dense(self.dense_units, activation="relu"))
        network.add(layers.Dropout(self.dropout))
        network.add(layers.Dense(self.num_classes))
        return network

    def _augment(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        flip_seed, shift_seed = tf.unstack(tf.random.split(seed))
        if self.flip:
            images = tf.image.stateless_random_flip_left_right(images, flip_seed)
        reach = self.max_shift
        if reach:
            shape = tf.shape(images)
            offsets = tf.random.stateless_uniform(
                [2, shape[0], 1], shift_seed, 0, 2 * reach + 1, tf.int32
            )
            moved = tf.pad(images, [[0, 0], [reach, reach], [reach, reach], [0, 0]])
            for axis in (1, 2):
                moved = tf.gather(
                    moved, offsets[axis - 1] + tf.range(shape[axis]), axis=axis, batch_dims=1
                )
            images = tf.ensure_shape(moved, images.shape)
        return images
