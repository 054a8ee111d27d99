"""The table model's variables, and how a checkpoint of other columns is fitted into them."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen import modeling

from .. import id_table
from .ids import BUCKET, ROW
from .network import BY_COLUMN, OWNERS, SCOPE, TABLE, Network

_v1 = tf.compat.v1
_AVERAGE = "average"
_COLUMNS = "columns"
_VERSION = "version"
_GO_BACK = "Go back to the last run's settings, such as its hidden_units, or use a new folder."


class State:
    """Those of the default graph.

    Attributes:
        weights: What training moves, by name. Outside training there are none.
        averages: Their moving averages, which are what predicts.
        table: The ids' rows and their owners, if there are ids.
    """

    def __init__(self, network: Network, seed: int, *, training: bool) -> None:
        first = network.first_weights(seed)
        self.averages = {k: variable(f"{k}/{_AVERAGE}", x) for k, x in first.items()}
        self.weights = {k: variable(k, x, trainable=True) for k, x in first.items() if training}
        self.table: dict[str, Any] = {}
        if "ids/kernel" in first:
            for name, shape, dtype in (
                (TABLE, [network.rows, ROW], tf.float32),
                (OWNERS, [network.rows // BUCKET, BUCKET], tf.float64),
            ):
                zeros = functools.partial(tf.zeros, shape, dtype)
                self.table[name] = variable(name, zeros, trainable=True)
        self._codes = network.block_codes()
        for name in self._codes.keys() & first.keys():
            variable(f"{name}/{_COLUMNS}", self._codes[name])

    @property
    def predicting(self) -> dict[str, Any]:
        return self.averages | self.table

    def saver(self, config: Any) -> Any:
        """Make it once all variables are there."""
        modeling.fits_checkpoints(SCOPE)
        return _FittingSaver(self._codes, **modeling.saver_options(config))


def variable(
    name: str, value: np.ndarray | Callable[[], tf.Tensor], *, trainable: bool = False
) -> Any:
    with tf.name_scope(""), _v1.name_scope(None):
        return _v1.Variable(value, trainable, name=f"{SCOPE}/{name}", use_resource=True)


def mark_version(version: int) -> None:
    """A plain Estimator's folder has no `Layout`, so its checkpoints tell what that began with."""
    if version > 1:
        variable(_VERSION, np.array(version))


def saved_version(checkpoint: str) -> int:
    reader = tf.train.load_checkpoint(checkpoint)
    name = f"{SCOPE}/{_VERSION}"
    if reader.has_tensor(name):
        return int(reader.get_tensor(name))
    return 1


def saved_ids(checkpoint: str) -> int:
    """How many its table holds."""
    reader = tf.train.load_checkpoint(checkpoint)
    name = f"{SCOPE}/{OWNERS}"
    if reader.has_tensor(name):
        return int(np.count_nonzero(reader.get_tensor(name)))
    return 0


class _FittingSaver(tf.compat.v1.train.Saver):
    """Restores from before a column was added or dropped, a class came, or the table grew."""

    def __init__(self, codes: Mapping[str, np.ndarray], **options: Any) -> None:
        super().__init__(**options)
        self._codes = codes

    def restore(self, session: Any, save_path: str) -> None:
        if not self._is_built:
            self.build()
        reader = tf.train.load_checkpoint(save_path)
        shapes = reader.get_variable_to_shape_map()
        variables = {modeling.name_in_checkpoints(x): x for x in self._var_list}
        blocks = {
            f"{SCOPE}/{name}": self._blocks(name, reader)
            for name in BY_COLUMN
            if len(self._codes[name])
        }
        are_alike = all(np.array_equal(own, np.arange(len(own))) for own in blocks.values())
        if are_alike and all(shapes.get(k) == x.shape.as_list() for k, x in variables.items()):
            super().restore(session, save_path)
            return
        if _layers_among(shapes) != _layers_among(variables):
            raise ValueError(f"{save_path} has another number of layers. {_GO_BACK}")
        for name, target in variables.items():
            if name not in shapes or name.endswith(f"/{_COLUMNS}"):
                session.run(target.initializer)
                continue
            value = reader.get_tensor(name)
            is_of_ids = name.startswith((f"{SCOPE}/{TABLE}", f"{SCOPE}/{OWNERS}"))
            if is_of_ids and len(value) < int(target.shape[0]):
                owners = reader.get_tensor(name.replace(TABLE, OWNERS))
                larger = np.zeros(target.shape.as_list(), value.dtype)
                value = id_table.move_into(larger, value, owners)
            for sources in (own for start, own in blocks.items() if name.startswith(start)):
                value = value[sources]
                value[sources < 0] = _for_new_blocks(name, target, session, sources < 0)
            if list(np.shape(value)) != target.shape.as_list():
                raise ValueError(
                    f"{save_path} has {name!r} in the shape {shapes[name]}, but these settings "
                    f"make it {target.shape.as_list()}. {_GO_BACK}"
                )
            modeling.assign(session, target, value)

    def _blocks(self, name: str, reader: Any) -> np.ndarray:
        """For each block, the saved one that it is, or -1."""
        key = f"{SCOPE}/{name}/{_COLUMNS}"
        saved = reader.get_tensor(key).tolist() if reader.has_tensor(key) else []
        places = {code: at for at, code in enumerate(saved)}
        return np.array([places.get(code, -1) for code in self._codes[name].tolist()], int)


def _layers_among(names: Iterable[str]) -> set[str]:
    return {name.split("/")[1] for name in names if name.startswith(f"{SCOPE}/layer_")}


def _for_new_blocks(name: str, target: Any, session: Any, are_new: np.ndarray) -> Any:
    """Either its weights or its embeddings are zero, so a new column changes no score at first."""
    if not (name.startswith(f"{SCOPE}/ids/") and are_new.any()):
        return 0
    return modeling.initial_value(session, target)[are_new]
