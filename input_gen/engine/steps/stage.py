"""`Stage`: a source whose rows are known only once something has run on those of another."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm.auto import tqdm

from input_gen.engine.rows import Rows, ids_of
from input_gen.engine.source import Flow, Origin, ReadOptions, Wrapper
from input_gen.engine.steps.runner import Runner
from input_gen.engine.workers.user_code import watching_draws
from input_gen.io import user_cache
from input_gen.io.fingerprints import of_values
from input_gen.lazy import eagerly


class Stage(Wrapper):
    """A subclass writes `read`. Each row that it gives has an id within its unit.

    So its results are counted, shuffled, divided among hosts and resumed as stored rows are.

    Args:
        runner: It decodes the inner source's rows, and applies any transforms.
        has_fixed_counts: Whether each stored row gives equally many rows in every epoch.
        also: What else, after those transforms, decides its rows.
    """

    def __init__(
        self, runner: Runner, *, has_fixed_counts: bool = True, also: Sequence[object] = ()
    ) -> None:
        super().__init__(runner.stored)
        stored = runner.stored.origin
        self.runner = runner
        self._also = also
        is_alike = stored.repeats_itself and not stored.shards_itself
        self._has_fixed_counts = has_fixed_counts and is_alike

    def count(self, options: ReadOptions) -> np.ndarray | None:
        """It takes a pass, whose result the user's cache folder keeps if the data has a key."""
        if self.runner.may_be_endless or not self._has_fixed_counts:
            return None
        if not self._counts:
            make_pass = functools.partial(self._counted, options)
            key = self.origin.content_key
            size = self.inner.size.stored_bytes
            name = of_values(key, *self.units)
            self._counts.update(user_cache.remembered("kept", name, size if key else 0, make_pass))
        if options.has_epochs and "has_drawn" in self._counts:
            return None
        return self._counts["rows"]

    def seems_to_repeat(self) -> bool:
        return self._has_fixed_counts and self.inner.seems_to_repeat()

    def flows(self) -> Iterator[Flow]:
        yield from self.inner.flows()
        counts = self.runner.flow.tolist()
        for step, taken, given in zip(self.runner.steps, counts, counts[1:], strict=False):
            if step.drops or step.cuts:
                yield Flow(step, taken, given)

    def _origin_from(self, inner: Origin) -> Origin:
        steps = self.runner.steps
        # A function may be edited, so what comes of it is never stored.
        has_key = inner.content_key and not any(step.runs_users_code for step in steps)
        facts = repr((vars(steps), self._also, self.inner.schema.specs))
        return inner._replace(
            content_key=of_values(inner.content_key, facts) if has_key else None,
            made_by=(*inner.made_by, steps, *self._also),
        )

    @functools.cached_property
    def _counts(self) -> user_cache.Arrays:
        return {}

    def _counted(self, options: ReadOptions) -> user_cache.Arrays:
        def by_unit(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
            return np.unique(
                np.searchsorted(first_ids, ids_of(rows), "right") - 1, return_counts=True
            )

        first_ids = self.units.first_ids
        counts = np.zeros(len(first_ids), np.int64)
        options = options._replace(block_rows=self.block_rows, is_counting=True)
        bar = tqdm(desc="Counting examples", delay=2, disable=None, leave=False)
        with eagerly(), bar, watching_draws(self.origin.code) as draws:
            for units, rows in self.scan(options, by_unit):
                counts[units] += rows
                bar.update(int(rows.sum()))
        if draws.seen:  # Another epoch may have other counts.
            return {"rows": counts, "has_drawn": np.array(True)}
        return {"rows": counts}
