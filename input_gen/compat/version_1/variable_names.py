"""Names the variables of Keras's recurrent layers as 1.15 did: `lstm/kernel`.

Today's Keras has `lstm/lstm_cell/kernel`, and so have the checkpoints that input-gen 0.3 wrote.
A `Saver` restores from either.
"""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow.compat.v1 as tf

from .keras_modules import private_package

_NEWER_NAMES = ("input_gen_newer_names",)  # A collection whose key is no string is not saved.


def restore() -> None:
    package = private_package()
    backend = importlib.import_module(f"{package}.backend")
    convolutional = importlib.import_module(f"{package}.layers.rnn.base_conv_rnn").ConvRNN
    for layer in (tf.keras.layers.RNN, convolutional):
        layer.build = _without_the_cells_scopes(layer.build, backend)
    naming: Any = importlib.import_module(f"{package}.utils.generic_utils")
    naming.to_snake_case = _with_digits_as_letters(naming.to_snake_case)
    tf.train.Saver.restore = _also_by_newer_names(tf.train.Saver.restore)


def _with_digits_as_letters(to_snake_case: Callable[[str], str]) -> Callable[[str], str]:
    """A capital before a digit began a word, so that `ConvLSTM2D` became `conv_lst_m2d`."""
    return lambda name: to_snake_case(re.sub(r"(?<=[A-Z])([A-Z][0-9])", r"_\1", name))


def _without_the_cells_scopes(build: Callable[..., None], backend: Any) -> Callable[..., None]:
    @functools.wraps(build)
    def building(layer: Any, input_shape: Any) -> None:
        cells = dict(_cells_in(layer.cell, ""))
        usual = backend.name_scope
        names = {cell.name for cell in cells.values()}

        def name_scope(name: str) -> Any:
            if name in names:
                return contextlib.nullcontext()
            return usual(name)

        new = {path: cell for path, cell in cells.items() if not cell.built}
        with mock.patch.object(backend, "name_scope", name_scope):
            build(layer, input_shape)
        for path, cell in new.items():
            _note_newer_names(path, cell)

    return building


def _cells_in(cell: Any, outer: str) -> Iterator[tuple[str, Any]]:
    """Each with the scopes that today's Keras would put it in."""
    if isinstance(cell, tf.keras.layers.Layer):
        yield f"{outer}{cell.name}/", cell
        for inner in getattr(cell, "cells", ()):
            yield from _cells_in(inner, f"{outer}{cell.name}/")


def _note_newer_names(path: str, cell: Any) -> None:
    if hasattr(cell, "cells") or tf.executing_eagerly():
        return
    for variable in cell.weights:
        name = variable.name.rpartition(":")[0]
        scope, _, own = name.rpartition("/")
        # Stacked cells share one scope here, in which names that are taken get a number.
        newer = f"{scope}/{path}{re.sub(r'_[0-9]+$', '', own)}".lstrip("/")
        tf.add_to_collection(_NEWER_NAMES, (name, newer.replace("conv_lst_m", "conv_lstm")))


def _also_by_newer_names(restore: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(restore)
    def restoring(saver: Any, sess: Any, save_path: str) -> None:
        pairs = sess.graph.get_collection(_NEWER_NAMES) if hasattr(sess, "graph") else []
        if pairs and save_path and tf.train.checkpoint_exists(save_path):
            saved = {name for name, _ in tf.train.list_variables(save_path)}
            renamed = {old: new for old, new in pairs if new in saved and old not in saved}
            if renamed:
                sess = _Renaming(sess, renamed)
        restore(saver, sess, save_path)

    return restoring


class _Renaming:
    """A session that feeds other names to the ops that read a checkpoint, for slots too."""

    def __init__(self, session: Any, renamed: dict[str, str]) -> None:
        self._session = session
        pattern = re.compile(rf"(?<![^/])({'|'.join(map(re.escape, renamed))})(?![^/])")
        readers = (op for op in session.graph.get_operations() if op.type == "RestoreV2")
        self._feeds = {}
        for names in (op.inputs[1] for op in readers):
            texts = map(bytes.decode, session.run(names))
            self._feeds[names] = [pattern.sub(lambda x: renamed[x[0]], text) for text in texts]

    def run(self, fetches: Any, feed_dict: Any = None) -> Any:
        return self._session.run(fetches, {**(feed_dict or {}), **self._feeds})
