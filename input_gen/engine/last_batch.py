"""`remainder="pad"`: how many batches each host gives, so that all give equally many."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from input_gen.engine.buckets import Bucketing
from input_gen.engine.job import BEGINNING, Job, Start
from input_gen.errors import SpecError
from input_gen.order.shares import Shard

MASK = "example_mask"


def require_room_for_the_mask(features: Any) -> None:
    if not isinstance(features, Mapping) or MASK in features:
        raise SpecError(
            f"remainder='pad' adds features[{MASK!r}], so the features must be a dict without it."
        )


def blank_batches(job: Job, start: Start) -> int:
    """How many batches without an example this host gives at its end, while others go on."""
    if not may_need_blanks(job):
        return 0
    return padded_steps(job, start) * job.placement.batches_per_step - batches_left(job, start)


def padded_steps(job: Job, start: Start = BEGINNING) -> int:
    """The steps that every host takes from a start on, in a padded stream that ends."""
    hosts = job.placement.shard.count
    placements = (dataclasses.replace(job.placement, shard=Shard(n, hosts)) for n in range(hosts))
    jobs = (job if each == job.placement else Job(job.opened, each) for each in placements)
    most = max(batches_left(each, start) for each in jobs)
    return -(-most // job.placement.batches_per_step)


def may_need_blanks(job: Job) -> bool:
    is_alone = job.placement.shard.count == job.placement.batches_per_step == 1
    return not (job.order.epochs is None or job.opened.service or is_alone)


def batches_left(job: Job, start: Start) -> int:
    if job.counts_tokens or (job.opened.bucket and not job.order.trains):
        return max(Bucketing(job).count() - start.batch, 0)
    rows = max(job.reader.length() - job.order.lanes.own_before(start.position), 0)
    return -(-rows // job.placement.batch_size)
