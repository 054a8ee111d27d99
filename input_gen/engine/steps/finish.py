"""`Finish`: random crops, and the transforms that make one example of each, as part of decoding."""

from collections.abc import Callable, Iterator

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred, empties
from input_gen.engine.columns.stacking import stacked
from input_gen.engine.columns.stacks import Stack, column_specs, stack_specs_of_columns
from input_gen.engine.decoder import CENTRE, DecoderWrapper, Inputs, Pieces
from input_gen.engine.images.decoder import Crops
from input_gen.engine.source import (
    Origin,
    ReadOptions,
    Source,
    Task,
    Wrapper,
    with_epochs,
)
from input_gen.engine.steps.runner import Runner, epochs_of, ids_in
from input_gen.engine.steps.step_list import StepList
from input_gen.specs.hidden import UNSEEN, without_hidden


def finished(source: Source, steps: StepList) -> Source:
    """The source, within this stage if it needs that."""
    if steps or UNSEEN in without_hidden(source.schema.features)[1]:
        return Finish(source, TransformingDecoder(source, steps))
    if source.decoder.is_random:
        return Finish(source, CroppingDecoder(source, steps))
    return source


class Finish(Wrapper):
    """It changes the rows' decoder, and tells that which epoch each row is in."""

    def __init__(self, inner: Source, decoder: DecoderWrapper) -> None:
        super().__init__(inner)
        self.decoder = decoder

    @property
    def reads_in_any_order(self) -> bool:  # type: ignore[override]
        return self.inner.reads_in_any_order

    @property
    def reads_windows_whole(self) -> bool:  # type: ignore[override]
        return self.inner.reads_windows_whole

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        return with_epochs(self.inner.read(units, options), options)

    def divided(self, share: Callable[[Source], Source]) -> Source:
        return self.over(self.inner.divided(share))

    def _origin_from(self, inner: Origin) -> Origin:
        if not isinstance(self.decoder, TransformingDecoder):
            return inner
        steps = self.decoder.steps
        reasons = (f"{step} runs in the trainer's process" for step in steps if step.needs_python)
        return inner._replace(
            made_by=(*inner.made_by, steps), needs_python=inner.needs_python or next(reasons, None)
        )


class CroppingDecoder(DecoderWrapper):
    """Draws the crops of training."""

    def __init__(self, source: Source, steps: StepList) -> None:
        super().__init__(source.decoder)
        self._crops = Runner(source, steps).crops

    def stacks(self, pieces: Pieces, crops: Crops = CENTRE) -> list[Stack]:
        return self.first.stacks(pieces, self._crops(ids_in(pieces), epochs_of(pieces)))

    def deferred(self, inputs: Inputs) -> dict[str, Deferred]:
        return self.first.deferred(inputs)


class TransformingDecoder(DecoderWrapper):
    """Draws the crops too, and applies the transforms."""

    def __init__(self, source: Source, steps: StepList) -> None:
        self.steps = steps
        self._runner = Runner(source, steps, crops_at_random=True)
        schema, columns = self._runner.examples[-1].without_unseen().whole()
        super().__init__(source.decoder, schema)
        self._run = self._runner.compiled(columns)
        self.stack_specs = stack_specs_of_columns(column_specs(schema.specs), empties(columns))
        self.is_slow |= any(step.runs_users_code for step in steps)
        self.seeded_keys = {key for key, column in columns.items() if column.has_random_sizes}
        if source.decoder.seeded_keys:  # A function may compute any column from those.
            self.seeded_keys = set(columns)

    def stacks(self, pieces: Pieces, crops: Crops = CENTRE) -> list[Stack]:
        return stacked(self._runner.explained(self._run, pieces), self.stack_specs)

    def deferred(self, inputs: Inputs) -> dict[str, Deferred]:
        columns = self.first.deferred(inputs)
        examples = self.steps.applied(ops, self.first.schema, columns, inputs.ids, inputs.epochs)
        return examples[-1].without_unseen().whole()[1]
