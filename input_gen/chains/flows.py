"""How many rows each transform has taken and given, for `predict` and `bench` to report."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from input_gen.chains.packed import PackedSource
from input_gen.chains.transformed import TransformedSource
from input_gen.sources.mixture import MixedSource
from input_gen.sources.source import Source, WrappedSource
from input_gen.transforms.pack import Pack
from input_gen.transforms.transform import Transform


class Flow(NamedTuple):
    step: Transform | Pack
    taken: int
    given: int


def flows_from_now(source: Source) -> Callable[[], list[Flow]]:
    """A function that gives those of the steps that may change the count, in their order."""

    def since() -> list[Flow]:
        pairs = zip(_totals(source), before, strict=True)
        return [Flow(x.step, x.taken - old.taken, x.given - old.given) for x, old in pairs]

    before = _totals(source)
    return since


def _totals(source: Source) -> list[Flow]:
    """A mixture's step runs on each member, and counts once."""
    totals: dict[Transform | Pack, tuple[int, int]] = {}
    for step, taken, given in _each(source):
        before = totals.get(step, (0, 0))
        totals[step] = before[0] + taken, before[1] + given
    return [Flow(step, *counts) for step, counts in totals.items()]


def _each(source: Source) -> Iterator[Flow]:
    if isinstance(source, MixedSource):
        for member in source.members:
            yield from _each(member.source)
    elif isinstance(source, WrappedSource):
        yield from _each(source.inner)
    if isinstance(source, TransformedSource):
        counts = source.runner.flow.tolist()
        for step, taken, given in zip(source.runner.steps, counts, counts[1:], strict=False):
            if step._drops or step._cuts:
                yield Flow(step, taken, given)
    if isinstance(source, PackedSource):
        yield Flow(source.pack, *source.flow.tolist())
