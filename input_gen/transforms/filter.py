"""`Filter`: keeps the examples that a function picks."""

from __future__ import annotations

from typing import Any

import gin

from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.step import OfFunction
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.tf.columns.collate import collate, with_modest_padding
from input_gen.tf.graphs import require
from input_gen.transforms.functions import only_used, traced
from input_gen.transforms.in_graph import in_graph

_WANTED = "must return a bool for each example"


@gin.register(module="input_gen")
class Filter(OfFunction):
    """Keeps the examples for which `fn` returns true.

    Args:
        fn: A function of TensorFlow ops that takes a batch's `(features, labels)`, and returns one
            bool for each example. It also receives `mode` if it has a parameter of that name. It
            must not be random; use `Sample` for that.
        modes: The modes in which the transform applies.
    """

    drops = True

    def build(self, examples: Examples, place: int) -> Examples:
        if self.is_seeded:
            raise SpecError(f"{self} gets no seed. To keep examples at random, use Sample.")
        _, found = in_graph(examples, lambda tensors: (None, {"kept": self._kept(tensors)}))
        return examples.take(found["kept"])

    def _kept(self, examples: Examples) -> tf.Tensor:
        specs = examples.schema.specs
        batch = examples.schema.nest(collate(with_modest_padding(examples.columns, specs), specs))
        function = traced(self, examples, batch, None, self._as_verdicts)
        if function.random_ops:
            raise SpecError(
                f"{self} uses {function.random_ops[0]}, so no two hosts or runs would keep the "
                "same rows. Use Sample, or draw the number in a Map that takes `seed`."
            )
        verdicts = tf.reshape(function(*only_used(function, batch, None)), [-1])
        is_whole = tf.equal(tf.size(verdicts, tf.int64), tf.size(examples.origins, tf.int64))
        return tf.where(require(is_whole, verdicts, f"{self} {_WANTED}."))[:, 0]

    def _as_verdicts(self, result: Any, _: Any, labels: Any) -> tf.Tensor:
        if isinstance(result, bool) and labels is None:  # As `None != 3` is.
            raise SpecError(
                f"{self} {_WANTED}, but it gives {result}. If it looks at the labels, which are "
                "None in predict mode, give it modes=['train', 'eval']."
            )
        is_bools = isinstance(result, tf.Tensor) and result.dtype == tf.bool
        if not (is_bools and result.shape.rank in (None, 1, 2)):
            raise SpecError(
                f"{self} {_WANTED}, but it gives {result!r:.80}. It gets many examples at once."
            )
        return result
