"""The three modes, by the names that `tf.estimator.ModeKeys` gives them."""

from input_gen.specs.errors import unknown

TRAIN, EVAL, PREDICT = "train", "eval", "infer"

_BY_NAME = {"train": TRAIN, "eval": EVAL, "predict": PREDICT, "infer": PREDICT}


def as_mode(mode: str) -> str:
    if not isinstance(mode, str) or mode.lower() not in _BY_NAME:
        raise ValueError(unknown("mode", mode, ["train", "eval", "predict"]))
    return _BY_NAME[mode.lower()]
