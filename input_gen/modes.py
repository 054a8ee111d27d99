"""The three modes, by the names that `tf.estimator.ModeKeys` gives them."""

from input_gen.errors import unknown


class _Predict(str):
    """`ModeKeys.PREDICT` is "infer". This equals "predict" too, so neither test fails silently."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in ("infer", "predict")

    def __ne__(self, other: object) -> bool:
        return not self == other


TRAIN = "train"
EVAL = "eval"
PREDICT: str = _Predict("infer")

_BY_NAME = {"train": TRAIN, "eval": EVAL, "predict": PREDICT, "infer": PREDICT}


def as_mode(mode: str) -> str:
    if not isinstance(mode, str) or mode.lower() not in _BY_NAME:
        raise ValueError(unknown("mode", mode, ["train", "eval", "predict"]))
    return _BY_NAME[mode.lower()]
