"""Steps that hold rows out of training, where no column says which."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, Step
from input_gen.order.seeds import derive
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.schema import FEATURES


class SomeRows(Step):
    """Keeps the rows whose hash of their place in the data lies from `start` up to `stop`."""

    drops = is_seeded = True

    def __init__(self, start: float, stop: float) -> None:
        super().__init__(EVERY_MODE)
        self.start = start
        self.stop = stop

    def _arguments(self) -> list[str]:
        return [f"{self.start:.15g}", f"{self.stop:.15g}"]

    def build(self, examples: Examples, place: int) -> Examples:
        def are_kept(ops: Ops, hashes: Any) -> Any:
            shares = ops.as_share(ops.mixed(hashes, 0))
            return (shares >= self.start) & (shares < self.stop)

        return examples.keep(are_kept, self._hashes(examples))

    def _hashes(self, examples: Examples) -> Column:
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
        self.is_seeded = bool(common)

    def _hashes(self, examples: Examples) -> Column:
        hashes = value_hashes(examples)
        if not len(self._common):
            return hashes
        return examples.compute(self._with_common_ones_apart, hashes, examples.identities)

    def _with_common_ones_apart(self, ops: Ops, hashes: Any, identities: Any) -> Any:
        common = ops.constant(self._common)
        places = ops.minimum(ops.searchsorted(common, hashes), len(self._common) - 1)
        is_common = ops.are_same(ops.take(common, places), hashes)
        return ops.where(is_common, ops.mixed(hashes, identities), hashes)


def value_hashes(examples: Examples) -> Column:
    alike = collections.defaultdict(list)  # A few calls, however many single values there are.
    for key, spec in examples.schema.specs.items():
        if examples.schema.paths[key][0] == FEATURES and not (spec.fit or spec.dtype.is_complex):
            alike[key if example_shape(spec) else (spec.dtype.name,)].append(key)
    total = examples.filled(0, dtypes.int64)
    for keys in alike.values():
        add = functools.partial(_add_hashes, [examples.schema.specs[key] for key in keys])
        total = examples.compute(add, total, *(examples.columns[key] for key in keys))
    return total


def _add_hashes(specs: list[FeatureSpec], ops: Ops, total: Any, *columns: Any) -> Any:
    """A number has the same whatever its dtype, which may change from day to day."""
    values = ops.flat_values(columns[0]) if len(columns) == 1 else ops.concatenate(columns)
    if specs[0].dtype == dtypes.string:
        codes = ops.hash_buckets(values, 2**62)
    else:
        codes = ops.float_bits(values)
    salts = np.array([derive(0, str(spec.name)) for spec in specs], np.int64)
    shape = example_shape(specs[0])
    if None in shape:
        return total + ops.row_sums(ops.mixed(ops.xor(codes, salts)), ops.value_counts(columns[0]))
    if not shape:
        bits = ops.mixed(ops.xor(ops.reshape(codes, [len(specs), -1]), salts[:, None]))
        return total + ops.total(bits, 0)
    size = math.prod(filter(None, shape))
    bits = ops.mixed(ops.xor(ops.reshape(codes, [-1, size]), salts ^ np.arange(size)))
    return total + ops.total(bits, 1)
