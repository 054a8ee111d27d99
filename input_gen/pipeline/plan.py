"""Chooses where a source's graph runs, and how its rows are ordered and divided among hosts."""

from input_gen.base.modes import TRAIN
from input_gen.chains.finished import FinishedSource
from input_gen.order.options import Order
from input_gen.pipeline.cache import Cached
from input_gen.pipeline.finishing import Finishing
from input_gen.pipeline.mix import InTurn, Mixed
from input_gen.pipeline.read import InLanes, OwnShare, Reading
from input_gen.runtime.site import Site
from input_gen.sources.cached import SourceToCache
from input_gen.sources.mixture import MixedSource
from input_gen.sources.source import PartedSource, Source


def site_of(source: Source, *, on_tpu: bool = False, stays_here: bool = False) -> Site:
    """Whoever asks for a dataset may send it elsewhere, unless it is known that it `stays_here`."""
    if source.traits.needs_python:
        return Site.HERE
    if on_tpu:
        return Site.TPU_HOST
    is_read_by_arrow = stays_here and source.traits.is_in_store
    return Site.ANYWHERE if source.traits.is_remote and not is_read_by_arrow else Site.HERE


def plan(source: Source, order: Order, site: Site) -> Reading:
    if isinstance(source, MixedSource):
        if source.mode != TRAIN:
            return InTurn(source, order, site, plan)
        return Mixed(source, order, site, plan, uses_lanes=uses_lanes(source, order, site))
    if isinstance(source, FinishedSource):
        return Finishing(source, order, site, plan)
    if isinstance(source, SourceToCache):
        return Cached(source, order, site_of(source.inner, stays_here=True), plan)
    assert isinstance(source, PartedSource)
    return (
        InLanes(source, order) if uses_lanes(source, order, site) else OwnShare(source, order, site)
    )


def uses_lanes(source: Source, order: Order, site: Site) -> bool:
    """Whether all hosts take their examples from one stream, and not each from its own share."""
    if not order.shuffle or site is not Site.HERE:
        return False
    if order.keeps_shares and order.shard.count > 1:
        return False
    if isinstance(source, FinishedSource):
        return uses_lanes(source.inner, order, site)
    if isinstance(source, MixedSource):
        return all(x.order.shuffle and uses_lanes(x.source, order, site) for x in source.members)
    if isinstance(source, SourceToCache) and order.shard.count > 1:
        return False
    assert isinstance(source, PartedSource)
    if source.traits.shards_itself:
        return False
    if len(source.sizes) == 1:  # Every host has to read that part in any case.
        return True
    # Hosts divide a part by position, so they must know its count, and agree on its rows.
    is_countable = source.traits.repeats_itself or source.traits.examples is not None
    return is_countable and (order.shard.count == 1 or source.seems_to_repeat())
