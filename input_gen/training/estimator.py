"""The way to the bridge, which loads TensorFlow and so is imported only once it is needed."""

from typing import TYPE_CHECKING, Any

from input_gen.lazy import LazyModule

__all__ = ["compiling", "heads", "internals", "load_estimator"]

if TYPE_CHECKING:
    from input_gen.compat import compiling, heads, internals
else:
    compiling = LazyModule("input_gen.compat.compiling")
    heads = LazyModule("input_gen.compat.heads")
    internals = LazyModule("input_gen.compat.internals")


def load_estimator() -> Any:
    """Returns the `tf.estimator` module, and adds it to a TensorFlow version that lacks it.

    Estimators need Keras 2, so this function also points `tf.keras` at Keras 2. Call it before
    anything uses `tf.keras`.

    Raises:
        ImportError: If `tf.keras` has already loaded as Keras 3, or the estimator package does not
            load on this version of TensorFlow.
    """
    from input_gen import compat

    return compat.load_estimator()
