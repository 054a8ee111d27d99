"""The table model's weights, and the way from an encoded batch to its outputs.

A linear part and a network share the first layer's matrices, which have a block for each column.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..id_table import ID_BITS
from .columns import BINS, Column
from .encoding import IDS, NUMBERS, PACKED_LISTS, code_of
from .ids import WIDTH, Rows, look_up

SCOPE = "table_model"
TABLE = "ids/table"
OWNERS = "ids/owners"
BY_COLUMN = ("numbers/kernel", "ids/kernel")

_INPUTS_OF_A_NUMBER = 3 + BINS  # Itself in two forms, whether it is null, and its ranges.
_SOFT_LIMIT = 4.0
_HARD_LIMIT = 12.0
_SPREAD_OF_BIASES = 0.3

Weights = Mapping[str, Any]


class Outputs(NamedTuple):
    """`looked_up` is what `look_up` gave, if there are ids."""

    values: tf.Tensor
    looked_up: Rows | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Network:
    """It holds no tensors, so it serves any graph.

    Attributes:
        columns: In encoded order.
        start: The outputs before any training, such as the classes' log odds.
        rows: Those of the table of ids.
    """

    columns: Sequence[Column]
    hidden_units: Sequence[int]
    dropout: float
    start: Sequence[float]
    rows: int

    def block_codes(self) -> dict[str, np.ndarray]:
        """For each matrix of `BY_COLUMN`, what its blocks belong to."""
        numbers = [f"{x.key}:{at}" for x in self.columns for at in range(len(x.numbers))]
        ids = [column.key for column in self.columns if column.ids]
        codes = (np.array(list(map(code_of, own)), np.int64) for own in (numbers, ids))
        return dict(zip(BY_COLUMN, codes, strict=True))

    def first_weights(self, seed: int) -> dict[str, Callable[[], tf.Tensor]]:
        """All but the table. An input that training has not varied yet has no say."""
        numbers = [number for column in self.columns for number in column.numbers]
        ids = sum(bool(x.ids) for x in self.columns)
        width = sum(self.hidden_units[:1])
        outputs = len(self.start)
        spread = 1 / math.sqrt(len(numbers) + ids)
        is_hidden = np.arange(outputs + width) >= outputs
        varies = [[len(x.edges) > 1] + [False] * (_INPUTS_OF_A_NUMBER - 1) for x in numbers]
        # Each is random numbers of a shape, times some factors.
        found: dict[str, tuple[Any, ...]] = {
            "numbers/kernel": (
                (len(numbers), _INPUTS_OF_A_NUMBER, len(is_hidden)),
                np.array(varies)[..., None],
                is_hidden * spread,
            ),
            # Embeddings begin at zero, so they need weights to learn through.
            "ids/kernel": (
                (ids, WIDTH, len(is_hidden)),
                np.where(is_hidden, spread, 1) / 2,
            ),
            "first/bias": ((len(is_hidden),), is_hidden * _SPREAD_OF_BIASES),
        }
        sizes = list(itertools.pairwise([*self.hidden_units, outputs]))
        for layer, (before, after) in enumerate(sizes, 1):
            found[f"layer_{layer}/kernel"] = (
                (before, after),
                math.sqrt(2 / before) * (layer < len(sizes)),
            )
            found[f"layer_{layer}/bias"] = (after,), 0

        def make(name: str, shape: Sequence[int], *factors: Any) -> tf.Tensor:
            values = tf.random.stateless_normal(shape, [seed, code_of(name) % 2**63])
            for factor in factors:
                values *= np.asarray(factor, np.float32)
            if name == "first/bias":
                return values + np.append(self.start, np.zeros(width))
            return values

        return {k: functools.partial(make, k, *x) for k, x in found.items() if math.prod(x[0])}

    def __call__(self, weights: Weights, batch: Mapping[str, Any], *, training: bool) -> Outputs:
        first = tf.identity(weights["first/bias"])
        looked_up = None
        if "numbers/kernel" in weights:
            first += _times(self._expanded(batch[NUMBERS]), weights["numbers/kernel"])
        if "ids/kernel" in weights:
            embedded, looked_up = self._embedded(weights, batch)
            first += _times(embedded, weights["ids/kernel"])
        linear, hidden = tf.split(first, [len(self.start), -1], axis=1)
        for layer in range(1, len(self.hidden_units) + 1):
            hidden = hidden * tf.sigmoid(hidden)
            if training and self.dropout:
                hidden = tf.nn.dropout(hidden, self.dropout)
            hidden = hidden @ weights[f"layer_{layer}/kernel"] + weights[f"layer_{layer}/bias"]
        return Outputs(linear + hidden if self.hidden_units else linear, looked_up)

    def _expanded(self, scaled: tf.Tensor) -> tf.Tensor:
        """`[rows, numbers * inputs]`. Each input is a straight line between two limits."""
        facts = [number for column in self.columns for number in column.numbers]
        sources = np.arange(len(facts))[:, None] + len(facts) * np.array([0, 1, 2, *[1] * BINS])
        slopes, offsets, lows, highs = np.zeros((4, *sources.shape), np.float32)
        slopes[:, :3] = 1
        lows[:, :3] = -_HARD_LIMIT
        highs[:, :3] = _HARD_LIMIT
        for at, number in enumerate(facts):
            own = slice(3, 3 + len(number.shares))
            shares = np.array(number.shares)
            slopes[at, 1] = 1 / number.deviation
            slopes[at, own] = 1 / np.diff(number.edges)
            offsets[at, own] = -slopes[at, own] * number.edges[:-1] - shares
            lows[at, own] = -shares
            highs[at, own] = 1 - shares
        is_null = tf.math.is_nan(scaled)
        values = tf.where(is_null, 0.0, scaled)
        # Far values keep their order, and cannot swamp the rest.
        soft = tf.math.asinh(values / _SOFT_LIMIT) * _SOFT_LIMIT
        forms = tf.concat([soft, values, tf.cast(is_null, tf.float32)], axis=1)
        lines = tf.gather(forms, sources.ravel(), axis=1) * slopes.ravel() + offsets.ravel()
        return tf.minimum(tf.maximum(lines, lows.ravel()), highs.ravel())

    def _embedded(self, weights: Weights, batch: Mapping[str, Any]) -> tuple[tf.Tensor, Any]:
        """`[rows, columns of ids, WIDTH]`. A list's are summed, over the root of their number."""
        singles = batch[IDS] if IDS in batch else tf.cast(batch[NUMBERS][:, :0], tf.int64)
        lists = batch.get(PACKED_LISTS)
        ids = tf.concat([tf.reshape(singles, [-1]), *([] if lists is None else [lists.values])], 0)
        own, looked_up = look_up(weights[TABLE], weights[OWNERS], ids)
        if lists is not None:
            own, items = tf.split(own, [tf.size(singles), -1])
        rows = tf.shape(singles)[0]
        wanted = [x.form for x in self.columns if x.ids]
        found = [tf.reshape(own, [rows, wanted.count("single"), WIDTH])]
        if lists is not None:
            count = wanted.count("list")
            owners = lists.value_rowids() * count + lists.values // 2**ID_BITS
            pooled = tf.math.unsorted_segment_sqrt_n(items, owners, tf.cast(rows, tf.int64) * count)
            found.append(tf.reshape(pooled, [rows, count, WIDTH]))
        return tf.concat(found, axis=1), looked_up


def _times(blocks: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    count, size, width = kernel.shape.as_list()
    return tf.reshape(blocks, [-1, count * size]) @ tf.reshape(kernel, [count * size, width])
