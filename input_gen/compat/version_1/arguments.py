"""Gives functions and classes the positions, names and defaults that their arguments had in 1.15.

Otherwise an argument that is given by its place would silently go to a newer parameter.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from .replacing import found_at, replace


class _Change(NamedTuple):
    """What has happened to some parameters since.

    Attributes:
        added: Those that have come in between the old ones.
        renamed: From old names to new ones.
        after: For one that is now taken only by name, the parameter that it followed.
        defaults: The old ones.
    """

    added: str = ""
    renamed: dict[str, str] = {}
    after: dict[str, str] = {}
    defaults: dict[str, Any] = {}


_LAYERS = "keras.layers."
_PICTURES = "keras.preprocessing.image."
_CHANGES = {
    f"{_LAYERS}Conv1D {_LAYERS}Conv2D {_LAYERS}Conv3D": _Change("groups"),
    f"{_LAYERS}Conv3DTranspose {_LAYERS}DepthwiseConv2D": _Change("dilation_rate"),
    f"{_LAYERS}ConvLSTM2D": _Change("return_state"),
    f"{_LAYERS}GRU {_LAYERS}GRUCell {_LAYERS}LSTM {_LAYERS}LSTMCell": _Change(
        after={"implementation": "recurrent_dropout"}, defaults={"implementation": 1}
    ),
    "keras.experimental.LinearModel": _Change(defaults={"kernel_initializer": "glorot_uniform"}),
    "keras.losses.BinaryCrossentropy keras.losses.CategoricalCrossentropy": _Change("axis"),
    "keras.losses.SparseCategoricalCrossentropy": _Change("ignore_class"),
    "keras.losses.KLDivergence": _Change(defaults={"name": "kullback_leibler_divergence"}),
    "keras.losses.LogCosh": _Change(defaults={"name": "logcosh"}),
    "keras.metrics.SparseCategoricalCrossentropy": _Change("ignore_class"),
    "keras.metrics.SensitivityAtSpecificity": _Change("class_id"),
    "keras.metrics.SpecificityAtSensitivity": _Change("class_id"),
    f"{_PICTURES}DirectoryIterator": _Change("keep_aspect_ratio"),
    f"{_PICTURES}ImageDataGenerator": _Change("interpolation_order"),
    f"{_PICTURES}NumpyArrayIterator": _Change("ignore_class_split"),
    "keras.preprocessing.text.Tokenizer": _Change(
        "analyzer", after={"document_count": "oov_token"}, defaults={"document_count": 0}
    ),
    "keras.preprocessing.text.one_hot keras.preprocessing.text.text_to_word_sequence": _Change(
        renamed={"text": "input_text"}
    ),
    "keras.utils.GeneratorEnqueuer": _Change(renamed={"sequence": "generator"}),
    "keras.utils.model_to_dot keras.utils.plot_model": _Change("show_dtype"),
    "estimator.DNNLinearCombinedEstimator": _Change("batch_norm"),
    "image.adjust_jpeg_quality": _Change("dct_method"),
    "matmul linalg.matmul": _Change("output_type grad_a grad_b"),
    "math.top_k nn.top_k": _Change("index_type"),
    "scatter_nd manip.scatter_nd tensor_scatter_add tensor_scatter_sub": _Change(
        "bad_indices_policy"
    ),
    "tensor_scatter_nd_add tensor_scatter_nd_sub": _Change("bad_indices_policy"),
}


def restore() -> None:
    for paths, change in _CHANGES.items():
        for path in paths.split():
            target = found_at(path)
            if inspect.isclass(target):
                target.__init__ = _as_it_was(target.__init__, change)  # type: ignore[method-assign]
            else:
                replace(path, _as_it_was(target, change))


def _as_it_was(function: Callable[..., Any], change: _Change) -> Callable[..., Any]:
    signature = _old_signature(function, change)
    names = [x.name for x in signature.parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD]

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        placed = dict(zip(names, args, strict=False))
        if len(args) > len(names) or placed.keys() & options.keys():
            signature.bind(*args, **options)  # It raises Python's own error.
        given = change.defaults | placed | options
        own = [given.pop(names[0])] if args else []  # Decorators expect `self` in its place.
        return function(*own, **{change.renamed.get(k, k): x for k, x in given.items()})

    # TensorFlow's tools would look past it, to what a decorator of theirs has wrapped.
    vars(call).pop("_tf_decorator", None)
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _old_signature(function: Callable[..., Any], change: _Change) -> inspect.Signature:
    """The newer parameters come last."""
    old_names = {new: old for old, new in change.renamed.items()}
    old = []
    added = []
    others = []
    for each in inspect.signature(function).parameters.values():
        default = change.defaults.get(each.name, each.default)
        if each.kind is not each.POSITIONAL_OR_KEYWORD:
            others.append(each)
        elif each.name in change.added.split():
            added.append(each)
        elif each.name not in change.after:
            old.append(each.replace(name=old_names.get(each.name, each.name), default=default))
        for name in (name for name, before in change.after.items() if before == each.name):
            old.append(each.replace(name=name, default=change.defaults[name]))
    return inspect.Signature([*old, *added, *others])
