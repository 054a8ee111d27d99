"""`Split`: keeps a range of the hashes of a key."""

import functools
import numbers
from typing import Any

import gin

from input_gen.engine.steps.examples import Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, Modes, Step, as_key
from input_gen.errors import SpecError
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import example_shape

_BETWEEN_ITEMS = b"\0"


@gin.register(module="input_gen")
class Split(Step):
    """Keeps a fixed fraction of the examples, chosen by the hash of a key.

    Each value of `key` is hashed to a number in [0, 1), and the example is kept if
    `start <= hash < stop`. So `Split("user", 0, 0.9)` and `Split("user", 0.9, 1)` share no user.
    The hash does not depend on the file format, the seed or the release of input-gen.

    Args:
        key: The name of an integer or string feature or label. It need not be in the specs.
        start: The lower end of the range to keep, from 0 to 1.
        stop: The upper end of the range to keep, from 0 to 1.
        modes: The modes in which the transform applies.
    """

    drops = True

    def __init__(self, key: str, start: float, stop: float, *, modes: Modes = EVERY_MODE) -> None:
        super().__init__(modes)
        are_numbers = all(isinstance(each, numbers.Real) for each in (start, stop))
        if not (are_numbers and 0 <= start < stop <= 1):
            raise ValueError(
                f"Split needs shares with 0 <= start < stop <= 1, such as 0 and 0.9, but they are "
                f"{start!r} and {stop!r}."
            )
        self.key = as_key(key, "Split")
        self.start = float(start)
        self.stop = float(stop)
        self.keys_read = (key,)

    def _arguments(self) -> list[str]:
        return [repr(self.key), f"{self.start:.15g}", f"{self.stop:.15g}"]

    def build(self, examples: Examples, place: int) -> Examples:
        spec, column = examples.column_named(self.key, str(self))
        if not (spec.dtype.is_integer or spec.dtype in (dtypes.string, dtypes.bool)):
            raise SpecError(
                f"{self} needs integers or strings, but that key is {spec.dtype.name}, whose "
                "digits depend on how it is stored. Give its spec the dtype 'int64' or 'string'."
            )
        return examples.keep(functools.partial(self._are_kept, bool(example_shape(spec))), column)

    def _are_kept(self, is_list: bool, ops: Ops, column: Any) -> Any:
        texts = ops.as_text(ops.flat_values(column))
        if is_list:
            texts = ops.joined_text(texts, ops.value_counts(column), _BETWEEN_ITEMS)
        shares = ops.as_share(ops.fingerprints(texts))
        return (shares >= self.start) & (shares < self.stop)
