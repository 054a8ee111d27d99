"""`Bucket`: batches of examples of like length."""

import itertools
from collections.abc import Sequence

import gin

from input_gen.engine.steps.step import EVERY_MODE, InModes, Modes, as_key
from input_gen.errors import whole_number


@gin.register(module="input_gen")
class Bucket(InModes):
    """Batches examples of similar length together, to reduce padding.

    Pass it to a generator as `batching`. Each batch comes from one bucket, and is padded to its
    longest example.

    Args:
        key: The name of the list feature whose length chooses the bucket.
        boundaries: Increasing lengths at which a new bucket begins. For example, `[32, 64]` gives
            three buckets: under 32, 32 to 63, and 64 or more.
        tokens_per_batch: A token budget that replaces `batch_size`. Each batch then has as many
            examples as fit in the budget at its bucket's upper boundary.
        modes: The modes in which to bucket. Prediction is never bucketed, so that it keeps the
            stored order.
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
