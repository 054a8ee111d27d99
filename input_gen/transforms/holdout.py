"""Steps that hold rows out of training, where no column says which."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np

from input_gen.base.lazy import tf
from input_gen.columns.varying import Varying, lists_of
from input_gen.order.seeds import derive
from input_gen.runtime.hashes import as_share, mixed
from input_gen.specs.schema import FEATURES
from input_gen.transforms.examples import Examples
from input_gen.transforms.transform import EVERY_MODE, Transform


class SomeRows(Transform):
    """Keeps the rows whose hash of their place in the data lies from `start` up to `stop`."""

    _drops = _is_seeded = True

    def __init__(self, start: float, stop: float) -> None:
        super().__init__(EVERY_MODE)
        self.start, self.stop = start, stop

    def _arguments(self) -> list[str]:
        return [f"{self.start:.15g}", f"{self.stop:.15g}"]

    def _apply(self, examples: Examples, place: int) -> Examples:
        shares = as_share(mixed(self._hashes(examples), 0))
        return examples.take(tf.where((shares >= self.start) & (shares < self.stop))[:, 0])

    def _hashes(self, examples: Examples) -> tf.Tensor:
        return examples.identities


class SomeValues(SomeRows):
    """The same by the values of the features, so equal rows fall on one side on every day.

    The label has no say, as a row would otherwise be held out for disagreeing with its twins.

    Args:
        common: The `value_hashes` of rows that come so often that they are divided by their places.
    """

    def __init__(self, start: float, stop: float, common: Sequence[int] = ()) -> None:
        super().__init__(start, stop)
        self._common = np.sort(np.array(common, np.int64))
        self._is_seeded = bool(common)

    def _hashes(self, examples: Examples) -> tf.Tensor:
        hashes = value_hashes(examples)
        if not len(self._common):
            return hashes
        places = tf.minimum(tf.searchsorted(self._common, hashes), len(self._common) - 1)
        is_common = tf.equal(tf.gather(self._common, places), hashes)
        return tf.where(is_common, mixed(hashes, examples.identities), hashes)


def value_hashes(examples: Examples) -> tf.Tensor:
    total = tf.zeros([examples.count], tf.int64)
    singles: dict[tf.DType, dict[int, tf.Tensor]] = collections.defaultdict(dict)
    for key, spec in examples.schema.specs.items():
        column, salt = examples.columns[key], derive(0, str(spec.name))
        if examples.schema.paths[key][0] != FEATURES or spec.fit or spec.dtype.is_complex:
            continue
        if isinstance(column, Varying):
            lists = lists_of(column)
            total += tf.reduce_sum(lists.with_values(_bits(lists.values, [salt])), axis=1)
        elif column.shape.rank == 1:
            singles[column.dtype][salt] = column
        else:
            items = tf.reshape(column, [-1, size := column.shape[1:].num_elements()])
            total += tf.reduce_sum(_bits(items, salt ^ np.arange(size)), axis=1)
    for own in singles.values():  # A few ops, however many columns there are.
        total += tf.reduce_sum(_bits(tf.stack(list(own.values()), axis=1), list(own)), axis=1)
    return total


def _bits(values: tf.Tensor, salts: Sequence[int] | np.ndarray) -> tf.Tensor:
    """A number has the same whatever its dtype, which may change from day to day."""
    if values.dtype == tf.string:
        codes = tf.strings.to_hash_bucket_fast(values, 2**62)
    else:
        codes = tf.bitcast(tf.cast(values, tf.float64), tf.int64)
    return mixed(tf.bitwise.bitwise_xor(codes, np.array(salts, np.int64)))
