"""`Bucket`: batches of examples of like length."""

import itertools
from collections.abc import Sequence

import gin

from input_gen.base.errors import whole_number
from input_gen.transforms.transform import EVERY_MODE, InModes, Modes, as_key


@gin.register(module="input_gen")
class Bucket(InModes):
    """Puts examples of like length in a batch, which is padded to its longest.

    Args:
        key: The list whose length counts.
        boundaries: The lengths at which the second bucket and each later one begin.
        tokens_per_batch: If given, a batch has as many examples as fit in so many places at its
            bucket's upper boundary, and `batch_size` does not count.
        modes: Where it applies. Prediction always keeps the stored order.
    """

    def __init__(
        self,
        key: str,
        boundaries: Sequence[int],
        *,
        tokens_per_batch: int | None = None,
        modes: Modes = EVERY_MODE,
    ) -> None:
        super().__init__(modes)
        self.key = as_key(key, "Bucket")
        if isinstance(boundaries, str) or not hasattr(boundaries, "__iter__"):
            raise TypeError(f"Bucket needs a list of boundaries, not {boundaries!r:.60}.")
        self.boundaries = tuple(whole_number("A boundary", x, least=1) for x in boundaries)
        if not self.boundaries or any(a >= b for a, b in itertools.pairwise(self.boundaries)):
            raise ValueError(
                f"Bucket needs boundaries that rise, such as [32, 64], not {list(self.boundaries)}."
            )
        if tokens_per_batch is not None:
            tokens_per_batch = whole_number("tokens_per_batch", tokens_per_batch, least=1)
        self.tokens_per_batch = tokens_per_batch

    def _arguments(self) -> list[str]:
        tokens = [f"tokens_per_batch={self.tokens_per_batch}"] if self.tokens_per_batch else []
        return [repr(self.key), str(list(self.boundaries)), *tokens]
