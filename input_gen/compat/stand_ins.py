"""Stands in for what is gone from TensorFlow, and is not supplied."""

from typing import Any, NoReturn

import tensorflow as tf


def unsupported(name: str, feature: str) -> type:
    """A class that can be imported and tested against, but says why when it is used."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{name} is gone from TensorFlow {tf.__version__}, and input-gen does not supply "
            f"{feature}. Install input-gen with the extra 'tf215' to use it."
        )

    return type(name, (), {"__init__": refuse, "is_unsupported": True})
