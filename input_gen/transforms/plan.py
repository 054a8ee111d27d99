"""`StagePlan`: a generator's transforms in one mode, and the three places where they run.

1. Those at the front that only drop rows look at stored rows, and decode no more than they read.
2. From there to the last that changes the count, and for `Pack`, rows are decoded and made anew.
   Both of these come before the shuffle, so to all later stages the results are simply the data.
3. The rest make one example of each. They run after the shuffle, as part of decoding.

A `PyMap` may stand in the second or the third. It is a stage of its own, with the `Map`s before it.
So are a user's `Transform` and a `Group`, which stand in the second.
"""

import contextlib
import dataclasses
from collections.abc import Callable

from input_gen.engine.source import Source
from input_gen.engine.steps.examples import key_named
from input_gen.engine.steps.finish import finished
from input_gen.engine.steps.materialize import Materialize
from input_gen.engine.steps.select import Select
from input_gen.engine.steps.step import Step
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import NoSpecs, SpecError, unknown
from input_gen.specs.schema import Schema, Specs, stored_name
from input_gen.transforms.group import Group
from input_gen.transforms.group_stage import GroupRows
from input_gen.transforms.pack import Pack
from input_gen.transforms.pack_stage import PackRows
from input_gen.transforms.py_map_stage import PythonMap
from input_gen.transforms.sample import Weight
from input_gen.transforms.transform import ArrowStep
from input_gen.transforms.transform_stage import TransformRows


@dataclasses.dataclass(frozen=True)
class StagePlan:
    """All the steps, and the `Pack` that fills rows after them, if one does.

    `workers` is the generator's option, for a `PyMap`.
    """

    steps: StepList
    pack: Pack | None = None
    workers: int | None = 0

    def __bool__(self) -> bool:
        return bool(self.steps or self.pack)

    def keys_beyond(self, schema: Schema, describe: Callable[[list[str]], Schema]) -> Specs:
        """The stored columns that it names, and that these specs do not read."""
        keys: list[str] = []
        made = {each.added_weight for each in self.steps}
        for step in self.steps:
            keys += [key for key in step.keys_read if not (key in made or key_named(key, schema))]
            if step.reshapes and not step.added_specs():
                break  # A later key may be one that it makes.
            made |= set(map(stored_name, step.added_specs()))
        try:
            stored = describe(keys) if keys else schema
        except NoSpecs:
            raise SpecError(
                f"A transform needs {keys[0]!r}, which the specs lack, and the data does not "
                "describe itself. Add its spec to feature_spec. If it is a label, which prediction "
                "does not read, give the transform modes=['train', 'eval']."
            ) from None
        for key in (key for key in keys if not key_named(key, stored)):
            names = (str(spec.name) for spec in stored.specs.values())
            raise SpecError(f"A transform in {self.steps.mode} mode: {unknown('key', key, names)}")
        found = {key: stored.specs[str(key_named(key, stored))] for key in keys}
        # A function before a Group may make its key, or leave it to be read.
        for key in (step.key for step in self.steps if isinstance(step, Group)):
            if not (key in found or key in made or key_named(key, schema)):
                with contextlib.suppress(SpecError, KeyError):
                    stored = describe([key])
                    found[key] = stored.specs[str(key_named(key, stored))]
        return found

    def selecting(self, source: Source) -> Source:
        """Each step gets a source of its own, so that none decodes what an earlier one drops."""
        for at, step in enumerate(self.steps[: self._selecting]):
            if step.drops:
                source = Select(source, self._weights_before(at) + self.steps[at : at + 1])
        return source

    def materializing(self, source: Source) -> Source:
        if self.pack:
            steps = self._after_selecting(len(self.steps))
            return PackRows(*self._through_stages(source, steps, is_counted=True), self.pack)
        if self._materializing > self._selecting:
            steps = self._after_selecting(self._materializing)
            source, steps = self._through_stages(source, steps, is_counted=True)
            if steps:
                return Materialize(source, steps)
        return source

    def finishing(self, source: Source) -> Source:
        if self.pack:
            return source
        if self._materializing > self._selecting:
            rest = self.steps[self._materializing :]
        else:
            rest = self._after_selecting(len(self.steps))
        return finished(*self._through_stages(source, rest, is_counted=False))

    def _through_stages(
        self, source: Source, steps: StepList, *, is_counted: bool
    ) -> tuple[Source, StepList]:
        """The source after the last of these steps that is a stage, and the steps that are left."""
        while any(map(_is_a_stage, steps)):
            stop = next(at for at, step in enumerate(steps, 1) if _is_a_stage(step))
            own = steps[:stop]
            steps = steps[stop:]
            place, last = own.placed[-1]
            if isinstance(last, ArrowStep):
                later = [step for at, step in self.steps.placed if at > place]
                source = TransformRows(source, own, later)
                continue
            start = _last_that_counts(own[:-1])
            if start:
                source = Materialize(source, own[:start])
            if isinstance(last, Group):
                source = GroupRows(source, own[start:-1], last)
            else:
                source = PythonMap(source, own[start:], self.workers, is_counted=is_counted)
        return source, steps

    @property
    def _selecting(self) -> int:
        others = (at for at, x in enumerate(self.steps) if not (x.drops or isinstance(x, Weight)))
        return next(others, len(self.steps))

    @property
    def _materializing(self) -> int:
        return _last_that_counts(self.steps)

    def _weights_before(self, at: int) -> StepList:
        return self.steps[:at].only(lambda step: isinstance(step, Weight))

    def _after_selecting(self, stop: int) -> StepList:
        """Stored rows cannot take up a weight, so it is worked out again when they are decoded."""
        return self._weights_before(self._selecting) + self.steps[self._selecting : stop]


def _is_a_stage(step: Step) -> bool:
    return step.is_python or isinstance(step, Group)


def _last_that_counts(steps: StepList) -> int:
    """How many steps there are up to the last one that changes the number of examples."""
    return max((at for at, x in enumerate(steps, 1) if x.drops or x.cuts), default=0)
