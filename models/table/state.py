"""The table model's variables, and how a checkpoint of other columns is fitted into them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.training.safeguards import FITTED_WHEN_RESTORED
from input_gen.training.starting_weights import copies_of

from . import id_table
from .network import BY_COLUMN, SCOPE, TABLE, Network

_v1 = tf.compat.v1
_AVERAGE, _COLUMNS = "average", "columns"


class State:
    """Those of the default graph.

    Attributes:
        weights: What training moves, by name. Outside training there are none.
        averages: Their moving averages, which are what predicts. The table of ids is among both.
    """

    def __init__(self, network: Network, seed: int, *, training: bool) -> None:
        first = network.first_weights(seed)
        self.averages = {k: variable(f"{k}/{_AVERAGE}", x) for k, x in first.items()}
        self.weights = {k: variable(k, x, trainable=True) for k, x in first.items() if training}
        if "ids/kernel" in first:
            zeros = lambda: tf.zeros([network.rows, id_table.ROW])  # noqa: E731
            self.weights[TABLE] = self.averages[TABLE] = variable(TABLE, zeros, trainable=True)
        self._codes = network.block_codes()
        for name in self._codes.keys() & first.keys():
            variable(f"{name}/{_COLUMNS}", self._codes[name])

    def saver(self, config: Any) -> Any:
        """Make it once all variables are there."""
        _v1.add_to_collection(FITTED_WHEN_RESTORED, f"{SCOPE}/")
        return _FittingSaver(
            self._codes,
            sharded=True,
            max_to_keep=getattr(config, "keep_checkpoint_max", 5),
            keep_checkpoint_every_n_hours=getattr(config, "keep_checkpoint_every_n_hours", 10_000),
            save_relative_paths=True,
            defer_build=True,
        )


def variable(
    name: str, value: np.ndarray | Callable[[], tf.Tensor], *, trainable: bool = False
) -> Any:
    with tf.name_scope(""), _v1.name_scope(None):
        return _v1.Variable(value, trainable, name=f"{SCOPE}/{name}", use_resource=True)


def assign(session: Any, target: Any, value: Any) -> None:
    """It needs no op of its own, and so works in a finished graph."""
    for copy in copies_of(target):
        session.run(copy.initializer, {copy.initializer.inputs[1]: value})


def saved_table(checkpoint: str | None) -> np.ndarray | None:
    reader = checkpoint and tf.train.load_checkpoint(checkpoint)
    name = f"{SCOPE}/{TABLE}"
    return reader.get_tensor(name) if reader and reader.has_tensor(name) else None


class _FittingSaver(tf.compat.v1.train.Saver):
    """Restores from before a column was added or dropped, a class came, or the table grew."""

    def __init__(self, codes: Mapping[str, np.ndarray], **options: Any) -> None:
        super().__init__(**options)
        self._codes = codes

    def restore(self, session: Any, save_path: str) -> None:
        reader = tf.train.load_checkpoint(save_path)
        shapes = reader.get_variable_to_shape_map()
        variables = {copies_of(x)[0].op.name: x for x in self._var_list}
        blocks = {
            f"{SCOPE}/{name}": self._blocks(name, reader)
            for name in BY_COLUMN
            if len(self._codes[name])
        }
        are_alike = all(np.array_equal(own, np.arange(len(own))) for own in blocks.values())
        if are_alike and all(shapes.get(k) == x.shape.as_list() for k, x in variables.items()):
            super().restore(session, save_path)
            return
        for name, target in variables.items():
            if name not in shapes or name.endswith(f"/{_COLUMNS}"):
                session.run(target.initializer)
                continue
            value = reader.get_tensor(name)
            if name.startswith(
                f"{SCOPE}/{TABLE}"
            ):  # Each id finds its old row in one of the copies.
                value = np.tile(value, (max(int(target.shape[0]) // len(value), 1), 1))
            for sources in (own for start, own in blocks.items() if name.startswith(start)):
                value = value[sources]
                value[sources < 0] = _for_new_blocks(name, target, session, sources < 0)
            if list(np.shape(value)) != target.shape.as_list():
                raise ValueError(
                    f"{save_path} has {name!r} in the shape {shapes[name]}, but these settings "
                    f"make it {target.shape.as_list()}. Go back to those of the last run, such as "
                    "its hidden_units, or train in a new folder."
                )
            assign(session, target, value)

    def _blocks(self, name: str, reader: Any) -> np.ndarray:
        """For each block, the saved one that it is, or -1."""
        key = f"{SCOPE}/{name}/{_COLUMNS}"
        saved = reader.get_tensor(key).tolist() if reader.has_tensor(key) else []
        places = {code: at for at, code in enumerate(saved)}
        return np.array([places.get(code, -1) for code in self._codes[name].tolist()], int)


def _for_new_blocks(name: str, target: Any, session: Any, are_new: np.ndarray) -> Any:
    """Either its weights or its embeddings are zero, so a new column changes no score at first."""
    if not (name.startswith(f"{SCOPE}/ids/") and are_new.any()):
        return 0
    return session.run(copies_of(target)[0].initializer.inputs[1])[are_new]
