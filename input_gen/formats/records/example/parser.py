"""`RecordParser`: from serialized records to stacks, and to the faults of those that do not fit."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from input_gen.engine.columns.faults import Faults, Refuse, refusing
from input_gen.engine.columns.stacks import Stack, StackSpec, is_scalar, stack_specs
from input_gen.engine.columns.strings import Strings, joined
from input_gen.engine.columns.values import take_ranges
from input_gen.engine.columns.varying import Varying
from input_gen.engine.images.decoder import is_pending
from input_gen.engine.images.headers import image_format
from input_gen.errors import Mismatch, SpecError, missing
from input_gen.formats.records.example import kernels
from input_gen.formats.records.example.encode import list_kind
from input_gen.formats.records.example.kernels import ABSENT, BYTES, FLOATS, INTEGERS
from input_gen.formats.records.example.lists import ListDecoder, Lists, Singles
from input_gen.formats.records.example.messages import parse_proto, unreadable, values_of
from input_gen.formats.records.example.tape import Key, Keys, Tape
from input_gen.formats.records.tfrecord.files import DAMAGE_MARK
from input_gen.order.offsets import offsets_of
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    as_encoded,
    is_image,
    is_optional,
    stored_shape,
)
from input_gen.specs.schema import Specs
from input_gen.specs.values import beyond_limits

_KINDS = {"bytes_list": BYTES, "float_list": FLOATS, "int64_list": INTEGERS}
_DTYPES = {BYTES: "string", FLOATS: "float32", INTEGERS: "int64"}
_HOLDS = {BYTES: "bytes", FLOATS: "floats", INTEGERS: "integers"}


class RecordParser:
    """Reads `Example`s or `SequenceExample`s by their specs. Images stay encoded."""

    def __init__(self, specs: Specs) -> None:
        slots = _Slots(specs.values())
        apart: dict[str, object] = {}
        for key, spec in specs.items():
            # A scalar that is parsed as a list is alone, as only cells have defaults of their own.
            is_alone = is_pending(spec) or (is_scalar(spec) and not slots.is_single(spec))
            apart[key] = key if is_alone else slots.is_single(spec)
        self.stack_specs = stack_specs(specs, apart, lambda key: _levels_of(specs[key]))
        self._parsers = [_StackParser(each, slots) for each in self.stack_specs]
        self._keys = Keys(slots.keys) if slots.keys else None

    def parse(self, pieces: Sequence[Strings], faults: Faults) -> list[Stack]:
        """A stack for each of the `stack_specs`. The cells that have a fault hold anything."""
        if not self._parsers:
            return []
        if self._keys is None:
            records = joined(pieces)
            rows = np.flatnonzero(records.lengths == len(DAMAGE_MARK))
            rows = rows[[_record([records], row) == DAMAGE_MARK for row in rows.tolist()]]
            faults.add_rows(rows, lambda _: unreadable(DAMAGE_MARK))
            return [_whole([records], each) for each in self.stack_specs]
        tape = self._keys.parse(pieces)
        if tape.unreadable:
            faults.add_rows(np.array(list(tape.unreadable)), functools.partial(_why, pieces, tape))
        return [parser.parse(pieces, tape, faults) for parser in self._parsers]


class _Slots:
    """The stored keys, each only once however many specs read it."""

    def __init__(self, specs: Collection[FeatureSpec]) -> None:
        self.keys: list[Key] = []
        self._slots: dict[tuple[int, str], int] = {}
        context = [spec for spec in specs if not spec.is_sequence]
        self._lists = {spec.shape_key for spec in context}
        self._lists |= {x.name for x in context if not (is_scalar(x) or x.data_format == "raw")}

    def is_single(self, spec: FeatureSpec) -> bool:
        """Whether no spec wants more than one value of its key."""
        return not spec.is_sequence and spec.name not in self._lists

    def of(self, spec: FeatureSpec, name: str | None, kind: int) -> int:
        side = kernels.FEATURE_LISTS if spec.is_sequence else kernels.CONTEXT
        key = Key(side, str(name), kind, not spec.is_sequence and name not in self._lists)
        slot = self._slots.setdefault((key.side, key.name), len(self.keys))
        if slot == len(self.keys):
            self.keys.append(key)
        elif self.keys[slot] != key:
            earlier = _DTYPES[self.keys[slot].kind]
            raise SpecError(f"Two specs read {name!r} as {earlier} and as {_DTYPES[kind]}.")
        return slot


class _StackParser:
    def __init__(self, stack_spec: StackSpec, slots: _Slots) -> None:
        spec = stack_spec.spec
        self._stack_spec = stack_spec
        self._spec = spec
        if spec.data_format == WHOLE_RECORD:
            return
        _require_readable(spec)
        self._kind = _KINDS[list_kind(spec)]
        self._is_single = slots.is_single(spec)
        self._least_count = ABSENT if is_optional(spec) else 0
        self._slots = _index([slots.of(x, x.name, self._kind) for x in stack_spec.specs])
        self._size_slots = None
        if spec.shape_key:
            self._size_slots = _index(
                [slots.of(x, x.shape_key, INTEGERS) for x in stack_spec.specs]
            )
        if is_image(spec):
            stack_spec = dataclasses.replace(stack_spec, specs=[as_encoded(spec)])
        self._decode = ListDecoder(stack_spec).decode

    def parse(self, records: Sequence[Strings], tape: Tape, faults: Faults) -> Stack:
        if self._spec.data_format == WHOLE_RECORD:
            return _whole(records, self._stack_spec)
        refuse = refusing(faults, self._stack_spec, tape.counts.shape[1])
        lists = self._stored(tape)
        sizes = _lists(tape, self._size_slots, INTEGERS) if self._size_slots else None
        if np.minimum.reduce(lists.counts) < self._least_count:
            self._refuse_counts(records, lists.counts, refuse)
        if self._spec.is_sequence:
            return self._sequences(records, tape, lists, sizes, refuse)
        return self._decode(lists, sizes, refuse)

    def _stored(self, tape: Tape) -> Any:
        if not self._is_single:
            return _lists(tape, self._slots, self._kind)
        values = tape.singles(tape.firsts[self._slots], self._kind)
        return Singles(values, tape.counts[self._slots].ravel())

    def _refuse_counts(
        self, records: Sequence[Strings], counts: np.ndarray, refuse: Refuse
    ) -> None:
        def record_of(cell: int) -> bytes:
            return _record(records, cell % sum(map(len, records)))

        refuse(counts < ABSENT, lambda cell, spec: _wrong_kind(record_of(cell), None, spec))
        refuse(counts < self._least_count, lambda cell, spec: _absent(record_of(cell), spec))

    def _sequences(
        self,
        records: Sequence[Strings],
        tape: Tape,
        lists: Lists,
        sizes: Lists | None,
        refuse: Refuse,
    ) -> Stack:
        """The lists are those of the steps."""
        spec = self._spec
        lengths = np.maximum(lists.counts, 0)
        if spec.max_shape and spec.max_shape[0] and not spec.truncate:
            refuse(
                lengths > spec.max_shape[0], lambda x, own: beyond_limits([int(lengths[x])], own)
            )
        kept = lengths
        if sizes is not None:
            others = np.maximum(sizes.counts, 0)
            refuse(others != lengths, lambda x, own: _unequal_steps(lengths[x], others[x], own))
            kept = np.minimum(lengths, others)
            sizes = _steps(tape, sizes, kept)
        steps = _steps(tape, lists, kept)
        offsets = offsets_of(kept)

        def place_of(step: int) -> tuple[int, int]:
            cell = int(np.searchsorted(offsets, step, "right")) - 1
            return cell, step - int(offsets[cell])

        def refuse_steps(
            is_bad: np.ndarray, describe: Callable[[int, FeatureSpec], Mismatch]
        ) -> None:
            def describe_cell(cell: int, own: FeatureSpec) -> Mismatch:
                step = int(is_bad[offsets[cell] :].argmax())
                return describe(int(offsets[cell]) + step, own).at(f"step {step}")

            if is_bad.any():
                refuse(np.diff(offsets_of(is_bad)[offsets]) > 0, describe_cell)

        def wrong_kind(step: int, own: FeatureSpec) -> Mismatch:
            cell, index = place_of(step)
            return _wrong_kind(_record(records, cell % tape.counts.shape[1]), index, own)

        refuse_steps(steps.counts < ABSENT, wrong_kind)
        column = self._decode(steps, sizes, refuse_steps).column
        if isinstance(column, Varying):
            return Stack(column._replace(groups=(kept,)), lists.counts < 0)
        shapes = np.empty((len(kept), 1 + len(spec.shape)), np.int64)
        shapes[:, 0] = kept
        shapes[:, 1:] = np.array(spec.shape)
        return Stack(Varying(column, shapes), lists.counts < 0)


def _levels_of(spec: FeatureSpec) -> int:
    """Steps that may differ in shape are a level of groups."""
    return int(spec.is_sequence and None in spec.shape)


def _index(slots: list[int]) -> slice | list[int]:
    if slots == list(range(slots[0], slots[0] + len(slots))):
        return slice(slots[0], slots[-1] + 1)
    return slots


def _lists(tape: Tape, slots: slice | list[int], kind: int) -> Lists:
    firsts = tape.firsts[slots].ravel()
    counts = tape.counts[slots].ravel()
    counts = counts.astype(np.int64)
    return Lists(tape.data, tape.of_kind(kind), firsts, counts)


def _steps(tape: Tape, lists: Lists, lengths: np.ndarray) -> Lists:
    firsts, counts = take_ranges(tape.of_kind(BYTES), lists.firsts, lengths).T.copy()
    return lists._replace(firsts=firsts, counts=counts)


def _whole(records: Sequence[Strings], stack_spec: StackSpec) -> Stack:
    strings = joined(records)
    numbers = np.tile(np.arange(len(strings)), len(stack_spec.keys))
    return Stack(strings[numbers], np.zeros(len(numbers), bool))


def _record(pieces: Sequence[Strings], row: int) -> bytes:
    for piece in pieces:
        if row < len(piece):
            break
        row -= len(piece)
    return piece.data[piece.starts[row] :][: piece.lengths[row]].tobytes()


def _require_readable(spec: FeatureSpec) -> None:
    if stored_shape(spec).count(None) > 1 and not (spec.shape_key or is_image(spec)):
        raise SpecError(
            f"Feature {spec.name!r} has several varying axes, whose sizes a list of values cannot "
            "tell. Set shape_key, or data_format if it is an encoded image."
        )
    if spec.dtype.is_complex and not spec.data_format:
        raise SpecError(f"Feature {spec.name!r} is complex, so it needs data_format='raw'.")


def misplaced(spec: FeatureSpec) -> Mismatch:
    """The fault of a key that is among the feature lists but should not be, or the reverse."""
    kind = "no feature list" if spec.is_sequence else "a feature list"
    problem = f"is {kind}. Set is_sequence={not spec.is_sequence}."
    return Mismatch("missing", str(spec.name), problem)


def _why(records: Sequence[Strings], tape: Tape, row: int) -> Mismatch:
    is_foreign = isinstance(tape.unreadable[row], kernels.Foreign)
    return unreadable(_record(records, row), is_foreign=is_foreign)


def _absent(record: bytes, spec: FeatureSpec) -> Mismatch:
    example = parse_proto(record)
    present = [*example.context.feature, *example.feature_lists.feature_list]
    if spec.name in present:
        return misplaced(spec)
    return missing(str(spec.name), present)


def _wrong_kind(record: bytes, step: int | None, spec: FeatureSpec) -> Mismatch:
    example = parse_proto(record)
    if step is None:
        feature = example.context.feature[spec.name]
    else:
        feature = example.feature_lists.feature_list[spec.name].feature[step]
    kind = _KINDS[feature.WhichOneof("kind")]
    values = values_of(feature)
    if kind != BYTES:
        remedy = f"Read it as {_DTYPES[kind]}, with no data_format."
    elif values and image_format(values[0]):
        remedy = f"It looks like an image: set data_format={image_format(values[0])!r}."
    else:
        remedy = "Use the dtype 'string', or data_format='raw' if the bytes are an array."
    wanted = f"data_format={spec.data_format!r}" if spec.data_format else spec.dtype.name
    problem = f"holds {_HOLDS[kind]}, but its spec says {wanted}. {remedy}"
    return Mismatch("dtype", str(spec.name), problem)


def _unequal_steps(count: int, other: int, spec: FeatureSpec) -> Mismatch:
    problem = f"has {count} steps, but {spec.shape_key!r} has {other}."
    return Mismatch("shape", str(spec.name), problem)
