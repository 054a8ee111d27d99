"""`TransformOptions`: a generator's `transforms` and `batching`, in all modes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from input_gen.engine.steps.step import FollowsSpecs, Lookup, PythonStep, Step
from input_gen.engine.steps.step_list import StepList
from input_gen.modes import PREDICT
from input_gen.specs.feature_spec import FeatureSpec, is_mask
from input_gen.specs.resolve import stored_as
from input_gen.specs.schema import FEATURES, flatten_pair, stored_name, unflatten_pair
from input_gen.specs.structure import Path, flatten, unflatten
from input_gen.transforms.bucket import Bucket
from input_gen.transforms.filter import Filter
from input_gen.transforms.flat_map import FlatMap
from input_gen.transforms.group import Group
from input_gen.transforms.nulls import KeepNulls
from input_gen.transforms.pack import OwnRows, Pack, Pieces
from input_gen.transforms.plan import StagePlan
from input_gen.transforms.sample import Weight
from input_gen.transforms.schema_steps import Only, Unwanted, Without
from input_gen.transforms.transform import ArrowStep, Transform
from input_gen.transforms.windows import Windows, is_list


@dataclasses.dataclass(frozen=True)
class TransformOptions:
    transforms: tuple[Step, ...] = ()
    batching: Pack | Bucket | None = None

    @classmethod
    def of(cls, transforms: Any, batching: Any) -> "TransformOptions":
        """Checks what a user has given."""
        listed: Any = transforms if isinstance(transforms, list | tuple) else [transforms]
        if transforms is None:
            listed = []
        for each in listed:
            if isinstance(each, Pack | Bucket):
                raise TypeError(
                    f"{each} makes batches, so pass it as batching=, not in transforms."
                )
            if not isinstance(each, Step | Transform):
                raise TypeError(
                    "transforms must be a list of Filter, Split, Sample, Map, PyMap, FlatMap, "
                    f"Windows, Join, Group and Transform objects, but it holds {each!r:.60}. Wrap "
                    "a function in Map, or in PyMap if it is plain Python. In gin, write @Map()."
                )
        if not isinstance(batching, Pack | Bucket | None):
            raise TypeError(
                f"batching must be a Pack or a Bucket, not {batching!r:.60}. In gin, write @Pack()."
            )
        return cls(tuple(map(_as_step, listed)), batching)

    @property
    def pack(self) -> Pack | None:
        if isinstance(self.batching, Pack):
            return self.batching
        return None

    @property
    def groups(self) -> list[Group]:
        return [each for each in self.transforms if isinstance(each, Group)]

    @property
    def reshapes(self) -> bool:
        """Whether its results may have other features than the stored examples."""
        return bool(self.pack) or any(each.reshapes for each in self.transforms)

    @property
    def weight_keys(self) -> set[str]:
        return {each.added_weight for each in self.transforms if each.added_weight}

    @property
    def joins(self) -> dict[str, Lookup]:
        """By the names under which a model folder knows their side tables."""
        named: dict[str, Lookup] = {}
        for each in self.transforms:
            if isinstance(each, Lookup):
                alike = sum(repr(other) == repr(each) for other in named.values())
                named[f"{each} {alike + 1}" if alike else repr(each)] = each
        return named

    def joined(self, mode: str) -> dict[str, FeatureSpec]:
        """The specs of the features that those add, by name."""
        joins = (each for each in self.joins.values() if mode in each.modes)
        return {stored_name(path): x for each in joins for path, x in each.added_specs().items()}

    def with_joins(self, change: Callable[[str, Lookup], Sequence[Step]]) -> "TransformOptions":
        """With what `change` gives in the place of each."""
        names = iter(self.joins)
        steps: list[Step] = []
        for each in self.transforms:
            steps += change(next(names), each) if isinstance(each, Lookup) else [each]
        return TransformOptions(tuple(steps), self.batching)

    def bucket(self, mode: str) -> Bucket | None:
        """Predictions stay in step with the examples that they are for."""
        if isinstance(self.batching, Bucket) and mode in self.batching.modes and mode != PREDICT:
            return self.batching
        return None

    def plan(self, mode: str, seed: int) -> StagePlan:
        placed = [(at, x) for at, each in enumerate(self._fitted) for x in each.steps_in(mode)]
        if self.pack and (mode == PREDICT or mode not in self.pack.modes):
            last: list[Step] = [OwnRows(self.pack)]
            if self.pack.split:
                last.insert(0, Pieces(self.pack))
            return StagePlan(StepList(placed + [(len(placed), x) for x in last], mode, seed))
        return StagePlan(StepList(placed, mode, seed), self.pack)

    def then(self, *transforms: Step) -> "TransformOptions":
        return TransformOptions((*self.transforms, *transforms), self.batching)

    def replacing(self, old: Step, *new: Step) -> "TransformOptions":
        at = self.transforms.index(old)
        steps = (*self.transforms[:at], *new, *self.transforms[at + 1 :])
        return TransformOptions(steps, self.batching)

    def with_first(self, transform: Step) -> "TransformOptions":
        return TransformOptions((transform, *self.transforms), self.batching)

    def without_dropping(self) -> "TransformOptions":
        weights = (Weight(key, None) for key in sorted(self.weight_keys))
        return TransformOptions(
            (*weights, *(x for x in self.transforms if not x.drops)), self.batching
        )

    def before_requests(self) -> "TransformOptions":
        """What an export's requests have been through: all up to the last that it cannot hold."""
        early = (x for x in self._fitted[: self._cut] if PREDICT in x.modes and not x.drops)
        later = self.transforms[self._cut :]
        is_final = not any(x.reshapes and PREDICT in x.modes for x in later)
        last = [x for x in self.transforms if type(x) is Without or (type(x) is Only and is_final)]
        return TransformOptions((*early, *last))

    def for_requests(self, seed: int) -> StepList:
        """What an export applies. It drops nothing, so every weight is 1."""
        steps = self.plan(PREDICT, seed).steps
        weights = [(0, Weight(key, None)) for key in sorted(self.weight_keys)]
        later = [
            (at, x.for_requests())
            for at, x in steps.placed
            if at >= self._cut and (x.reshapes or type(x) in (Only, KeepNulls))
        ]
        return dataclasses.replace(steps, placed=weights + later)

    def could_take(self, feature_spec: Any, label_spec: Any) -> bool:
        """Whether a model's specs may be those of the stored examples, and not of the results."""
        specs = flatten_pair(feature_spec, label_spec).values()
        if any(isinstance(each, FlatMap) for each in self.transforms):
            return False
        if any(isinstance(each, Windows) for each in self.transforms):
            return any(map(is_list, specs))
        return not self.pack or all(map(is_list, specs))

    def reading(self, wanted: Any, own: Any) -> tuple[Any, "TransformOptions"]:
        """The specs that give a model's features, and the transforms that then go with them.

        They keep those of the generator's own that a step may need. A weight need not be stored.
        """
        specs = stored_as(wanted, own)
        if not (isinstance(specs, Mapping) and isinstance(wanted, Mapping)):
            return specs, self
        leaves = flatten(specs, (FEATURES,))
        asked = set(leaves)
        unwanted = set[Path]()
        for each in reversed(self.transforms):
            unwanted |= {
                *each.added_specs(),
                *((FEATURES, key) for key in each.key_specs()),
            } - asked
            leaves = {path: x for path, x in leaves.items() if path not in each.added_specs()}
            names = {name for path, x in leaves.items() for name in (x.name, stored_name(path))}
            leaves |= {(FEATURES, k): x for k, x in each.key_specs().items() if k not in names}
        for path in leaves.keys() & {(FEATURES, key) for key in self.weight_keys}:
            if leaves[path].default is None and path not in flatten(own, (FEATURES,)):
                leaves[path] = leaves[path].replace(default=1)
        keys = {key for each in self.transforms for key in each.keys_read}
        takes_all = any(isinstance(each, Filter) for each in self.transforms)
        spare = {
            path: spec
            for path, spec in flatten(
                own if isinstance(own, Mapping) else None, (FEATURES,)
            ).items()
            if path not in leaves and (takes_all or keys & {spec.name, stored_name(path)})
        }
        last: list[Step] = []
        if spare:
            last.append(Without(spare))
        if unwanted:
            last.append(Unwanted(unwanted))
        return unflatten(leaves | spare)[FEATURES], self.then(*last)

    def giving(
        self, feature_spec: Any, label_spec: Any, *, were_read: bool = False
    ) -> "TransformOptions":
        """If a `PyMap` has the last word, its results take a model's specs.

        Args:
            were_read: Whether the data was read by those, so that images are fitted already.
        """
        if not any(each.is_python for each in self.transforms):
            return self
        specs = flatten_pair(feature_spec, label_spec)
        if were_read:
            done: dict[str, Any] = {"fit": None, "keep_box": False, "keep_null": False}
            specs = {path: x.replace(**done) for path, x in specs.items() if not is_mask(x)}
        if self.pack:
            lists = ((path, x) for path, x in specs.items() if x.shape)
            specs = {path: FeatureSpec((None, *x.shape[1:]), x.dtype) for path, x in lists}
        return TransformOptions(self._with_last_python(lambda x: x.giving(specs)), self.batching)

    def aiming_at(self, feature_spec: Any, label_spec: Any) -> tuple["TransformOptions", Any, Any]:
        """Has each `Group` and `Join` give what a model's specs ask for.

        It also gives the specs that the rows before any `Group` then need.
        """
        if not (self.groups or self.joins) or (feature_spec, label_spec) == (None, None):
            return self, feature_spec, label_spec
        specs = flatten_pair(feature_spec, label_spec)
        steps = list(self.transforms)
        for at, step in reversed(list(enumerate(steps))):
            if isinstance(step, FollowsSpecs):
                steps[at] = step.giving(specs)
            if isinstance(step, Group):
                specs = {path: step.spec_of_rows(path, spec) for path, spec in specs.items()}
                before = TransformOptions(tuple(steps[:at])).giving(*unflatten_pair(specs))
                steps[:at] = before.transforms
        options = TransformOptions(tuple(steps), self.batching)
        if not self.groups:
            return options, feature_spec, label_spec
        return options, *unflatten_pair(specs)

    def leaving_only(self, feature_spec: Any) -> "TransformOptions":
        """Data that was not read by a model's specs may have more features than it takes."""
        if not isinstance(feature_spec, Mapping):
            return self
        keys = self.weight_keys | (
            {self.batching.key} if isinstance(self.batching, Bucket) else set()
        )
        return self.then(
            Only({*flatten(feature_spec, (FEATURES,)), *((FEATURES, x) for x in keys)})
        )

    @property
    def _fitted(self) -> tuple[Step, ...]:
        """`Pack` takes only lists whose length varies, however alike the first ones are."""
        if self.pack:
            return self._with_last_python(PythonStep.giving_lists)
        return self.transforms

    def _with_last_python(self, change: Callable[[PythonStep], PythonStep]) -> tuple[Step, ...]:
        """Changes each `PyMap` that is, in its modes, the last step to change the features."""
        steps = list(self.transforms)
        modes = set[str]()
        for at, step in reversed(list(enumerate(steps))):
            if step.reshapes:
                if isinstance(step, PythonStep) and modes.isdisjoint(step.modes):
                    steps[at] = change(step)
                modes.update(step.modes)
        return tuple(steps)

    @property
    def _cut(self) -> int:
        own = ((at, x) for at, x in enumerate(self.transforms, 1) if PREDICT in x.modes)
        return max((at for at, x in own if x.cuts or x.is_python), default=0)


def _as_step(transform: Step | Transform) -> Step:
    if isinstance(transform, Transform):
        return ArrowStep(transform)
    return transform
