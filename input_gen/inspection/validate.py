"""Checks every example against its specs, and lists what is wrong by kind."""

import copy
import dataclasses
import sys
from collections.abc import Iterator

import tensorflow as tf
from tqdm.auto import tqdm

from input_gen.generator import InputGenerator
from input_gen.pipeline.modes import as_mode
from input_gen.pipeline.order import Order
from input_gen.pipeline.source import Source, WrappedSource
from input_gen.pipeline.tolerate import if_it_decodes
from input_gen.records.blocks import Block, first_of, row_count, slice_rows
from input_gen.records.graphs import cores, iterate
from input_gen.sources.mixed_source import MixedSource
from input_gen.specs.errors import DataError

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
    lenient = copy.copy(generator)
    lenient.max_bad_records, lenient.cache = sys.maxsize, False
    whole = lenient._open(mode)
    try:
        generator._open(mode)
    except DataError as error:  # Only a stale manifest stops the one and not the other.
        problems["manifest", ""] = Problem("manifest", "", 1, [str(error)])

    examples = bad = 0
    with tqdm(desc="Validating", unit=" examples", delay=1, disable=None, leave=False) as progress:
        for prefix, source in plain_sources(whole):
            for size, suspects in _screened(source, max_examples):
                faults = list(source.faults(suspects))
                if len(tf.nest.flatten(suspects)[0]) and not faults:
                    raise DataError(
                        f"{prefix}a block does not decode, for no fault of one example."
                    )
                examples, bad = examples + int(size), bad + len({row for row, _ in faults})
                for _, fault in faults:
                    problem = problems.setdefault(
                        (fault.kind, fault.key), Problem(fault.kind, fault.key)
                    )
                    problem.count += 1
                    if len(problem.first) < _PLACES_KEPT:
                        problem.first.append(prefix + str(fault))
                progress.update(int(size))
    return Report(examples, bad, sorted(problems.values(), key=lambda problem: -problem.count))


def plain_sources(source: Source, prefix: str = "") -> Iterator[tuple[str, Source]]:
    """The sources within any mixtures and wrappers, each with the words that place it."""
    if isinstance(source, MixedSource):
        for member in source.members:
            yield from plain_sources(member.source, f"{prefix}mixture member {member.name!r}, ")
    elif isinstance(source, WrappedSource):
        yield from plain_sources(source.inner, prefix)
    else:
        yield prefix, source


def _screened(source: Source, max_examples: int | None) -> Iterator[tuple[int, Block]]:
    """Each block's size, with its rows if it does not decode, and with none if it does."""

    def screen(block: Block) -> tf.data.Dataset:
        passed = if_it_decodes(source, block).map(lambda rows: {k: x[:0] for k, x in rows.items()})
        return first_of(passed, tf.data.Dataset.from_tensors(block)).map(
            lambda rows: (row_count(block), rows)
        )

    def blocks() -> tf.data.Dataset:
        stream = source.stream(Order(), 0)
        stream = stream if max_examples is None else slice_rows(stream, 0, max_examples)
        return stream.interleave(screen, cores(), block_length=2, num_parallel_calls=cores())

    return iterate(blocks)
