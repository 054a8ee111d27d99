"""Python generators."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from input_gen.arguments import parameters_of
from input_gen.engine.source import Source
from input_gen.engine.workers.streams import ReadParts, read_in_pairs
from input_gen.generator import InputGenerator
from input_gen.registry import register

GeneratorFn = Callable[..., Iterable[Any]]


@register("generator")
class GeneratorInputGenerator(InputGenerator):
    """Reads the examples that a Python generator function yields.

    The function is called again for each epoch. It may also yield forever.

    Args:
        generator_fn: A function that yields `(features, labels)` or features alone; or a pair of
            functions, one for the features and one for the labels. A function receives `mode`,
            `shard` and `seed` if it has parameters of those names. A subclass may override
            `read_examples` instead of passing a function.
        batched: Whether the function yields batches instead of single examples. The batches may
            have any size, and are rebatched to `batch_size`.
        **options: See `InputGenerator`.
    """

    def __init__(
        self,
        generator_fn: GeneratorFn | Sequence[GeneratorFn] | None = None,
        *,
        batched: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.batched = batched
        self._functions: list[Any] = []
        if type(self).read_examples is GeneratorInputGenerator.read_examples:
            is_pair = isinstance(generator_fn, tuple | list) and len(generator_fn) == 2
            self._functions = list(generator_fn) if is_pair else [generator_fn]  # type: ignore[arg-type]
        for function in self._functions:
            if not callable(function):
                raise TypeError(
                    f"generator_fn must be a function, but it is {function!r:.60}. A generator "
                    "object runs only once, and each epoch, evaluation and restart needs a new "
                    "one. Pass `examples` and not `examples()`; in gin, @examples."
                )
        if len({"shard" in parameters_of(function) for function in self._functions}) > 1:
            raise TypeError("Paired generators must both take `shard`, or neither.")

    def read_examples(self, **context: Any) -> Iterable[Any]:
        """Yields the values of `generator_fn`, zipped into pairs if there are two functions."""
        return read_in_pairs(self._functions, **context)

    def make_source(self, mode: str) -> Source:
        if not self._functions:
            return self._open_reader(mode, batched=self.batched)
        wanted = sorted(set().union(*map(parameters_of, self._functions), ["mode"]))
        name = self.name or f"generator {getattr(self._functions[0], '__name__', 'function')}"
        read = functools.partial(read_in_pairs, self._functions)
        return self._read_by(ReadParts(name, mode, read, wanted), batched=self.batched)
