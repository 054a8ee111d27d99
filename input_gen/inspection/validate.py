"""Checks every example against its specs, and lists what is wrong by kind."""

import copy
import dataclasses
import sys

from tqdm.auto import tqdm

from input_gen.base.errors import DataError
from input_gen.base.modes import as_mode
from input_gen.formats.tfrecord.record_set import RecordSet
from input_gen.generator import InputGenerator, open_input, with_transforms
from input_gen.inspection.screening import faults_by_block
from input_gen.sources.joined import JoinedSource
from input_gen.sources.records import RecordSource
from input_gen.sources.source import Source
from input_gen.stages.options import TransformOptions

_PLACES_KEPT = 3


@dataclasses.dataclass
class Problem:
    """One kind of fault in one feature, with how often it occurs and the first few messages."""

    kind: str
    key: str
    count: int = 0
    first: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Report:
    """What `validate` found. The data is good if `problems` is empty."""

    examples: int
    bad_examples: int
    problems: list[Problem]


def validate(
    generator: InputGenerator, mode: str = "eval", *, max_examples: int | None = None
) -> Report:
    """Reads all of one mode's data, or `max_examples` of each source, and goes on past faults."""
    mode = as_mode(mode)
    problems: dict[tuple[str, str], Problem] = {}

    def note(kind: str, key: str, message: str) -> None:
        problem = problems.setdefault((kind, key), Problem(kind, key))
        problem.count += 1
        if len(problem.first) < _PLACES_KEPT:
            problem.first.append(message)

    generator = with_transforms(
        generator, TransformOptions()
    )  # It is the stored data that is checked.
    lenient = copy.copy(generator)
    lenient.max_bad_records, lenient.cache = sys.maxsize, False
    whole = open_input(lenient, mode).source
    try:
        open_input(generator, mode)
    except DataError as error:  # Only a stale manifest or absent shards stop just this one.
        if not any(each.gaps for _, x in whole.stored_sources() for each in record_sets(x)):
            note("manifest", "", str(error))

    examples = bad = 0
    with tqdm(desc="Validating", unit=" examples", delay=1, disable=None, leave=False) as progress:
        for prefix, source in whole.stored_sources():
            for gap in (gap for each in record_sets(source) for gap in each.gaps):
                note("shards", "", prefix + gap)
            for size, faults in faults_by_block(source, max_examples):
                examples, bad = examples + size, bad + len({row for row, _ in faults})
                for _, fault in faults:
                    note(fault.kind, fault.key, prefix + str(fault))
                progress.update(size)
    return Report(examples, bad, sorted(problems.values(), key=lambda problem: -problem.count))


def record_sets(source: Source) -> list[RecordSet]:
    """The record files that a source reads."""
    members = source.members.values() if isinstance(source, JoinedSource) else [source]
    return [each.records for each in members if isinstance(each, RecordSource)]
