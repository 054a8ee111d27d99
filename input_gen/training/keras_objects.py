"""Refuses the objects of Keras that an Estimator cannot use, with the way to do without them."""

from typing import Any

from input_gen.lazy import tf

_AN_OPTIMIZER = (
    "Give a function from the learning rate to a tf.compat.v1.train optimizer, such as "
    "tf.compat.v1.train.AdamOptimizer itself. In gin, write Model.optimizer = @adam."
)


def is_of_keras(value: Any) -> bool:
    """Whether it is an object of either Keras, neither of which need be loaded to tell."""
    packages = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    return not packages.isdisjoint({"keras", "tf_keras"})


def made_optimizer(make: Any, learning_rate: Any) -> Any:
    if not callable(make):
        raise TypeError(f"optimizer is {make!r:.80}, which cannot be called. {_AN_OPTIMIZER}")
    optimizer = make(learning_rate)
    if is_of_keras(optimizer):
        raise TypeError(
            f"optimizer gives Keras's {type(optimizer).__name__}, which does not advance an "
            f"Estimator's step. {_AN_OPTIMIZER}"
        )
    return optimizer


def require_keras_2(network: Any) -> None:
    if is_of_keras(network) and not isinstance(network, tf.keras.layers.Layer):
        raise TypeError(
            "network() gives a layer of Keras 3, and Estimators need Keras 2. Build it from "
            "`tf.keras`, after input_gen.load_estimator(), and not from `import keras`."
        )


def refuse_as_a_model(model: Any) -> None:
    if is_of_keras(model):
        raise TypeError(
            "model is a Keras model, and an Estimator must build its network anew in each graph. "
            "Return it from network() in a subclass of input_gen.Model, built from `tf.keras`. To "
            "keep Keras 3, call its own fit() on generator.create_dataset('train')."
        )
