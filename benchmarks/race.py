"""Runs input-gen and its rivals in turn, for several rounds."""

import contextlib
import dataclasses
from typing import Any

import tensorflow as tf

from benchmarks.contender import Contender
from benchmarks.data import Data
from benchmarks.workloads import workloads

OURS, RELEASE, OURS_ON_MORE = "input-gen", "release 0.3", "input-gen on ten times the data"


@dataclasses.dataclass(frozen=True)
class Result:
    """Each contender's examples a second, round by round, and its `Contender.start`."""

    rates: dict[str, list[float]]
    starts: dict[str, dict[str, Any]]


def race(
    data: Data, name: str, *, rounds: int, seconds: float, with_more_data: bool, with_release: bool
) -> Result:
    workload = workloads(data)[name]
    entries: dict[str, tuple[Data, str | None]] = {OURS: (data, None)}
    entries |= {rival.name: (data, rival.name) for rival in workload.rivals}
    if with_release:
        entries[RELEASE] = (data, None)
    if with_more_data:
        entries[OURS_ON_MORE] = (dataclasses.replace(data, copies=10), None)
    with contextlib.ExitStack() as stack:
        contenders = {}
        for label, (own_data, rival) in entries.items():
            if rival is None:  # Files are built here, so that it does not count as peak memory.
                workloads(own_data)[name].ours()
            contender = Contender(own_data, name, rival, is_release=label == RELEASE)
            contenders[label] = stack.enter_context(contextlib.closing(contender))
        starts = {label: each.start for label, each in contenders.items()}
        for each in workload.rivals:
            if not each.is_limit and starts[each.name]["element_spec"]:
                _require_same_tensors(starts[OURS], starts[each.name], each.name)
        rates: dict[str, list[float]] = {label: [] for label in contenders}
        for _ in range(rounds):
            for label, contender in contenders.items():
                rates[label].append(contender.examples_per_second(seconds))
    return Result(rates, starts)


def _require_same_tensors(ours: dict[str, Any], theirs: dict[str, Any], name: str) -> None:
    wanted, found = ours["element_spec"], theirs["element_spec"]
    pairs = zip(tf.nest.flatten(wanted), tf.nest.flatten(found), strict=True)
    if not all(a.is_compatible_with(b) for a, b in pairs):
        raise ValueError(f"{name} yields {found}, not {wanted}.")
