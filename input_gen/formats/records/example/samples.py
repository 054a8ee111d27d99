"""What a few records tell about the specs that they are read by."""

import contextlib
from collections.abc import Iterator, Sequence

from input_gen.errors import Mismatch, SpecError, did_you_mean
from input_gen.formats.records.example.lists import can_be_empty
from input_gen.formats.records.example.messages import parse_proto, values_of
from input_gen.formats.records.example.parser import misplaced
from input_gen.specs.feature_spec import DENSE
from input_gen.specs.schema import Specs


def has_empty_list(record: bytes, specs: Specs) -> bool:
    """Whether a record marks a missing value of one shape by an empty list."""
    try:
        stored = parse_proto(record).context.feature
    except Mismatch:
        return False
    features = (stored[s.name] for s in specs.values() if s.name in stored and not can_be_empty(s))
    return any(each.WhichOneof("kind") and not values_of(each) for each in features)


def likely_mistakes(records: Sequence[bytes], specs: Specs) -> Iterator[str]:
    """A sparse or ragged feature may always be absent, so a wrong name for it is no fault."""
    lists = [spec for spec in specs.values() if spec.layout != DENSE]
    keys: dict[bool, set[str]] = {False: set(), True: set()}
    for record in records if lists else ():
        with contextlib.suppress(Mismatch):
            example = parse_proto(record)
            keys[False].update(example.context.feature)
            keys[True].update(example.feature_lists.feature_list)
    unread = (keys[False] | keys[True]) - {spec.name for spec in specs.values()}
    for spec in (spec for spec in lists if spec.name not in keys[spec.is_sequence]):
        if spec.name in keys[not spec.is_sequence]:
            raise SpecError(f"In the first records, {misplaced(spec)}")
        near = did_you_mean(spec.name, unread)
        if near:
            yield f"The first records lack {spec.name!r}, so it is empty there.{near}"
