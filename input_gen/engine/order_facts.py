"""The facts that decide the order of an input, so that a resumed run can tell what has changed."""

import itertools
import json
from typing import Any

from input_gen.engine.job import Job
from input_gen.engine.mixing.mixture import Mixture
from input_gen.engine.mixing.readers import has_lanes
from input_gen.engine.source import Input
from input_gen.engine.steps.step import Lookup
from input_gen.engine.steps.step_list import StepList
from input_gen.io.fingerprints import of_values
from input_gen.order.lanes import LANES
from input_gen.order.options import ORDER_VERSION

HOSTS = "host count"
BATCH = "batch size"
_LANES = "number of lanes"
PLACE = "place"


def changes_in(
    before: dict[str, Any], now: dict[str, Any], *, keeps_position: bool = True
) -> list[str]:
    """In words, the changes to `order_facts` that give later steps other examples.

    Args:
        keeps_position: Whether the position is known in examples, and not only in steps.
    """
    # The data's names may change while its content and its order stay.
    harmless = {"data", PLACE} | ({BATCH} if keeps_position else set())
    if before.get(HOSTS) != now[HOSTS]:
        keeps_lanes = before.get(_LANES) == now[_LANES] == LANES and keeps_position
        harmless |= {_LANES, HOSTS} if keeps_lanes else {_LANES}
    return [
        f"the {name} changed from {before[name]} to {now.get(name)}"
        for name in before
        if name not in harmless and before[name] != now.get(name)
    ]


def order_facts(job: Job) -> dict[str, Any]:
    source = job.opened.source
    order = job.order
    placement = job.placement
    is_stored_order = not (order.shuffle or order.shard.count > 1 or isinstance(source, Mixture))
    facts = {
        "data": source.identity(),
        PLACE: _place_of(source),
        "seed": order.seed,
        BATCH: placement.batch_size * placement.batches_per_step,
        HOSTS: order.shard.count,
        _LANES: order.lanes.count if has_lanes(source, order) else 0,
        "shuffle": order.shuffle,
        "shuffle buffer size": order.window,
        "arrangement of the data": of_values(source.arrangement())[:8],
        "chain of transforms": _chain_of(job),
        "order version": 1 if is_stored_order else ORDER_VERSION,
    }
    side_tables = _side_tables_that_count(job)
    if side_tables:
        facts["content of the side tables"] = of_values(side_tables)[:8]
    return dict(json.loads(json.dumps(facts)))


def _place_of(data: Input) -> str | None:
    places = [source.place() for _, source in data.stored_sources()]
    if None in places:
        return None
    return of_values(places)[:12]


def _side_tables_that_count(job: Job) -> list[str]:
    """Those whose values may decide which examples a step has."""
    made_by = job.opened.source.origin.made_by
    lists = [each for each in made_by if isinstance(each, StepList)]
    steps = (step for each in lists for step in each)
    after_a_join = itertools.dropwhile(lambda step: not isinstance(step, Lookup), steps)
    is_counted = any(step.drops or step.cuts for step in after_a_join)
    if is_counted or job.opened.bucket or len(lists) < len(made_by):
        return [digest for each in lists for digest in each.side_tables()]
    return []


def _chain_of(job: Job) -> str:
    """With `Bucket`, the examples of a step also depend on the batch size and the host count."""
    names = list(map(repr, job.opened.source.origin.made_by))
    bucket = job.opened.bucket
    if bucket:
        sizes = "" if job.counts_tokens else f" in batches of {job.placement.batch_size}"
        names.append(f"{bucket}{sizes} on {job.order.shard.count} host(s)")
    return ", ".join(filter(None, names)) or "none"
