"""`GroupRows`: the stage of a `Group`.

A unit leaves the rows of its first key to the unit before it, and reads on through those of the
next unit's first key. So every group is made once and whole, wherever the data is cut.
"""

import enum
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.arrow_decoder import ArrowDecoder
from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred, empties
from input_gen.engine.columns.strings import Strings
from input_gen.engine.rows import (
    Rows,
    concatenate,
    first_id,
    ids_of,
    in_pieces,
    integers,
    rows_of_cells,
    rows_of_ids,
    split_id,
)
from input_gen.engine.source import Access, ReadOptions, Source, Task, Units
from input_gen.engine.steps.examples import Examples, key_named, unseen_key
from input_gen.engine.steps.materialize import Materializing
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import DataError, SpecError
from input_gen.io import user_cache
from input_gen.lazy import eagerly
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.hidden import IDENTITY, PASSED, UNSEEN
from input_gen.specs.schema import FEATURES, Columns, Schema, beside, decoded_beside
from input_gen.specs.structure import Path
from input_gen.transforms.group import GROUP_SIZE, Group
from input_gen.transforms.map import within_limits
from input_gen.transforms.nulls import can_be_a_key, copy_name, items_name, nulls_of

_CODE = "code"
_ROWS_READ_ON = 256
_MOST_KEYS_OF_A_STREAM = 2**22
_INTEGER = FeatureSpec((), dtypes.int64)


class _Role(enum.Enum):
    """What a group makes of its rows' values."""

    LIST = enum.auto()
    FIRST = enum.auto()
    COMMON = enum.auto()  # The first, which all the others must equal.
    COUNT = enum.auto()


class _Part(NamedTuple):
    column: Deferred
    role: _Role


class _Keyed(NamedTuple):
    """Rows that are fetched, and an integer for each that stands for its key."""

    rows: Rows
    codes: np.ndarray

    def between(self, start: int | None, stop: int | None) -> "_Keyed":
        return _Keyed(self.rows[start:stop], self.codes[start:stop])


class GroupRows(Materializing):
    """The `steps` come before the group, and make one row of each."""

    def __init__(self, stored: Source, steps: StepList, group: Group) -> None:
        self._group = group
        super().__init__(stored, steps, self._parts_of, group)
        examples = self.runner.examples[-1]
        keys = _required_keys(examples, group)
        self._has_fixed_counts &= not keys.is_random
        self._keys = self.runner.compiled(keys)
        self._is_streamed = self.runner.may_be_endless or not stored.seems_to_repeat()
        empty = self._grouped(empties(self.columns), np.zeros(0, np.int64))
        self.decoder = ArrowDecoder(self.specs, steps.mode, empty, lambda _: f"a result of {group}")
        self.decoder.needs_single_batches = False
        self.held_rows = self.runner.piece_rows
        self.growth, self.made_bytes = self._measured()

    def list_units(self) -> Units:
        return Units.of([self.inner.units.weights[each].sum() for each in self._members])

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        if self.origin.shards_itself and options.shard.count > 1:
            raise SpecError(
                f"{self._group} cannot tell whether code that takes `shard` keeps a key's rows on "
                "one host. Let it list parts instead."
            )
        for unit in units.tolist():
            blocks = _whole_groups(self._own_rows(unit, options))
            if self._is_streamed:
                blocks = self._checked_as_they_come(blocks)
            for number, block in enumerate(blocks):
                yield functools.partial(self._made_of, block, first_id(unit) + number, options)

    def load(self, options: ReadOptions) -> None:
        """Only a pass over all keys shows that none comes back."""
        self.inner.load(options)
        if not self._is_streamed and self.count(options) is None:
            self._counted(options)

    def count(self, options: ReadOptions) -> np.ndarray | None:
        if self._is_streamed:
            return None
        return super().count(options)

    def split(self, window: int) -> Source:
        return self.over(self.inner.split(self.inner.window))

    def arrangement(self) -> object:
        return [self.inner.arrangement(), self.held_rows, self.made_bytes]

    def _access_from(self, inner: Access) -> Access:
        return super()._access_from(inner)._replace(has_small_units=False)

    @functools.cached_property
    def _members(self) -> list[np.ndarray]:
        """The stored units in each of its own, which follow each other."""
        weights = self.inner.units.weights
        units = np.arange(len(weights))
        if not self.inner.size.examples:
            return list(units[:, None])
        least = max(self.held_rows * weights.sum() / self.inner.size.examples, 1)
        return np.split(units, np.flatnonzero(np.diff((np.cumsum(weights) - weights) // least)) + 1)

    def _own_rows(self, unit: int, options: ReadOptions) -> Iterator[_Keyed]:
        later = range(unit + 1, len(self._members))
        following = (x for each in later for x in self._keyed(each, options, _ROWS_READ_ON))
        blocks = itertools.chain(self._keyed(unit, options, self.held_rows), _first_key(following))
        if unit:
            return _after_the_first_key(blocks)
        return blocks

    def _keyed(self, unit: int, options: ReadOptions, size: int) -> Iterator[_Keyed]:
        reading = options._replace(block_rows=size, is_counting=False)
        for task in self.inner.read(self._members[unit], reading):
            for rows in in_pieces(task(), self.held_rows):
                pieces = self.runner.fetched(rows, options.epoch)
                yield _Keyed(pieces[0], _codes_of(self.runner.explained(self._keys, pieces)))

    def _made_of(self, block: _Keyed, row_id: int, options: ReadOptions) -> Rows:
        starts = _starts_of(block.codes)
        sizes = np.diff(starts, append=len(block.codes))
        ids = np.full(len(starts), row_id)
        for number in np.flatnonzero(sizes > (self._group.max_size or np.inf))[:1]:
            raise DataError(
                f"{self._named(block, starts[number])} has {sizes[number]:,} rows, more than "
                f"{self._group} holds. Raise max_size, or drop some with a Filter before it."
            )
        if options.is_counting:
            return rows_of_ids(ids).append_column(_CODE, integers(block.codes[starts]))
        columns, _, _ = self.runner.explained(self._make, [block.rows])
        firsts = starts.repeat(sizes)
        for key in (key for key, role in self._roles.items() if role is _Role.COMMON):
            for row in _differing_rows(columns[key], ops.take(columns[key], firsts))[:1]:
                raise DataError(
                    f"{self._named(block, row)} has rows that differ in {key.partition('/')[2]!r}. "
                    f"Correct them, or take that column out of the context of {self._group}."
                )
        return rows_of_cells(ids, self.decoder.batch_of(self._grouped(columns, sizes)))

    def _grouped(self, columns: Columns, sizes: np.ndarray) -> Columns:
        made: Columns = {}
        for key, role in self._roles.items():
            if role is _Role.COUNT:
                made[key] = sizes
            elif role is _Role.LIST:
                made[key] = ops.grouped(columns[key], sizes)
                spec = self.specs.specs[key]
                if spec.max_shape and not spec.truncate:
                    within_limits(spec, ops, made[key])
            else:
                made[key] = ops.take(columns[key], np.cumsum(sizes) - sizes)
        return made

    def _counted(self, options: ReadOptions) -> user_cache.Arrays:
        counts = np.zeros(len(self._members), np.int64)
        codes = [np.zeros(0, np.int64)]
        options = options._replace(block_rows=self.block_rows, is_counting=True)
        with eagerly():
            for rows in self.scan(options):
                counts[split_id(ids_of(rows)[0])[0]] += len(rows)
                codes.append(rows[_CODE].to_numpy())
            ordered = np.sort(np.concatenate(codes))
            for code in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
                raise self._scattered(*self._second_coming_of(code, options))
        return {"rows": counts}

    def _second_coming_of(self, code: int, options: ReadOptions) -> tuple[_Keyed, int]:
        units = range(len(self._members))
        blocks = (x for unit in units for x in _whole_groups(self._own_rows(unit, options)))
        places = ((x, row) for x in blocks for row in _starts_of(x.codes) if x.codes[row] == code)
        return next(itertools.islice(places, 1, None))

    def _checked_as_they_come(self, blocks: Iterable[_Keyed]) -> Iterator[_Keyed]:
        seen: set[int] = set()
        for block in blocks:
            if len(seen) > _MOST_KEYS_OF_A_STREAM:
                seen.clear()
            starts = _starts_of(block.codes)
            for row, code in zip(starts.tolist(), block.codes[starts].tolist(), strict=True):
                if code in seen:
                    raise self._scattered(block, row)
                seen.add(code)
            yield block

    def _scattered(self, block: _Keyed, row: int) -> DataError:
        return DataError(
            f"{self._named(block, row)} has had rows before, with other keys in between. "
            f"{self._group} needs the rows of each key to be adjacent. Sort the data by that key, "
            "or make one that is unique, such as a request's id."
        )

    def _named(self, block: _Keyed, row: int) -> str:
        (key,) = ops.as_objects(self._keys([block.rows[row : row + 1]])).tolist()
        if isinstance(key, bytes):
            key = key.decode(errors="replace")
        return f"{self.runner.place(block.rows, int(row))}: the {self._group.key} {key!r:.60}"

    def _measured(self) -> tuple[float, int]:
        """How many groups a row comes to, and their size, by the first rows."""
        with eagerly():
            units = range(len(self._members))
            blocks = (x for unit in units for x in self._keyed(unit, ReadOptions(), _ROWS_READ_ON))
            for block in itertools.islice(blocks, 1):
                columns, _, _ = self.runner.explained(self._make, [block.rows])
                groups = len(_starts_of(block.codes))
                size = sum(map(ops.bytes_in, columns.values()))
                return groups / len(block.codes), max(size // groups, 1)
        return 1, 1

    def _parts_of(self, examples: Examples) -> tuple[Schema, Columns]:
        """The schema of the groups, and for each of its columns the one of the rows."""
        schema, parts = _with_parts(examples, self._group).whole()
        self._roles = {key: part.role for key, part in parts.items()}
        return schema, {key: part.column for key, part in parts.items()}


def _with_parts(examples: Examples, group: Group) -> Examples:
    """Examples with the specs of the groups, and with a `_Part` for each column."""
    specs: dict[Path, FeatureSpec] = {}
    parts: dict[str, _Part] = {}

    def add(path: Path, key: str, spec: FeatureSpec, *, is_single: bool) -> dict[Path, FeatureSpec]:
        besides = decoded_beside(spec)
        if is_single:
            for suffix in ("", *besides):
                column = examples.columns[key + suffix]
                parts[key + suffix] = _Part(column, _Role.COMMON)
                if column.is_random:  # Each row has a crop of its own.
                    parts[key + suffix] = _Part(column, _Role.FIRST)
            return {path: spec}
        rows = {path: (spec, key)}
        rows |= {beside(path, suffix[1:]): (x, key + suffix) for suffix, x in besides.items()}
        for own, (_, source) in rows.items():
            parts["/".join(own)] = _Part(examples.columns[source], _Role.LIST)
        return {own: group.spec_of_lists(own, x) for own, (x, _) in rows.items()}

    unseen = {IDENTITY: _INTEGER}
    parts[unseen_key(IDENTITY)] = _Part(examples.identities, _Role.FIRST)
    for key, path in examples.schema.paths.items():
        spec = examples.schema.specs[key]
        is_single = group.stays_single(path, spec)
        specs |= add(path, key, spec, is_single=is_single)
        name = "/".join(path[1:])
        if not is_single and can_be_a_key(spec) and key_named(name, examples.schema) == key:
            are_null = nulls_of(examples, name)
            if are_null is not None:  # A later Join must not look those up.
                unseen[items_name(name)] = FeatureSpec((None,), dtypes.bool)
                parts[unseen_key(items_name(name))] = _Part(are_null, _Role.LIST)
    for name, spec in examples.hidden.get(UNSEEN, {}).items():
        is_needed = name in group.keys_read and not key_named(name, examples.schema)
        if is_needed or name in map(copy_name, group.keys_read):
            add((FEATURES, UNSEEN, name), unseen_key(name), spec, is_single=True)
            unseen[name] = spec
    passed: dict[str, FeatureSpec] = {}
    for name, spec in examples.hidden.get(PASSED, {}).items():
        path = (FEATURES, PASSED, name)
        made = add(path, "/".join(path), spec, is_single=name in group.keys_read)
        passed |= {own[-1]: x for own, x in made.items()}
    if group.passes_sizes:
        passed[GROUP_SIZE] = _INTEGER
        parts[f"{FEATURES}/{PASSED}/{GROUP_SIZE}"] = _Part(examples.identities, _Role.COUNT)
    hidden = {PASSED: passed, UNSEEN: unseen}
    return examples.replace(schema=Schema.from_leaves(specs), hidden=hidden, columns=parts)


def _required_keys(examples: Examples, group: Group) -> Deferred:
    for name in group.context:
        examples.column_named(name, str(group))
    spec, column = examples.column_named(group.key, str(group))
    is_whole = spec.dtype.is_integer or spec.dtype == dtypes.string
    if example_shape(spec) not in ((), (1,)) or not is_whole:
        raise SpecError(
            f"{group} needs one integer or string in each row, but {group.key!r} is "
            f"{spec.dtype.name} of shape {example_shape(spec)}. Give it another dtype or spec."
        )
    keys: Deferred = examples.compute(lambda ops, own: ops.flat_values(own), column)
    are_null = nulls_of(examples, group.key)
    if are_null is None:
        return keys
    problem = f"The key of {group} is null. Drop such rows with a Filter before it."
    return Deferred.of(lambda own, marks: ops.require(~marks, own, problem), keys, are_null)


def _codes_of(keys: Any) -> np.ndarray:
    if isinstance(keys, Strings):
        return ops.fingerprints(keys)
    return ops.cast(keys, dtypes.int64)


def _starts_of(codes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))


def _first_key(blocks: Iterator[_Keyed]) -> Iterator[_Keyed]:
    """The rows up to the first that has another key."""
    for block, count in _with_rows_of_the_first_key(blocks):
        if count:
            yield block.between(None, count)


def _after_the_first_key(blocks: Iterator[_Keyed]) -> Iterator[_Keyed]:
    """All the other rows."""
    for block, count in _with_rows_of_the_first_key(blocks):
        if count < len(block.codes):
            yield block.between(count, None)
    yield from blocks


def _with_rows_of_the_first_key(blocks: Iterator[_Keyed]) -> Iterator[tuple[_Keyed, int]]:
    """Each block with how many it begins with. It takes none after the first with another key."""
    first = None
    for block in blocks:
        if first is None:
            first = block.codes[0]
        others = np.flatnonzero(block.codes != first)
        if len(others):
            yield block, int(others[0])
            return
        yield block, len(block.codes)


def _whole_groups(blocks: Iterable[_Keyed]) -> Iterator[_Keyed]:
    """The same rows, cut only where the key changes."""
    held: list[_Keyed] = []
    for block in blocks:
        last = int(_starts_of(block.codes)[-1])
        if last:
            yield _joined([*held, block.between(None, last)])
            held = []
        elif held and held[-1].codes[-1] != block.codes[0]:
            yield _joined(held)
            held = []
        held.append(block.between(last, None))
    if held:
        yield _joined(held)


def _joined(blocks: list[_Keyed]) -> _Keyed:
    return _Keyed(concatenate([x.rows for x in blocks]), np.concatenate([x.codes for x in blocks]))


def _differing_rows(one: Any, other: Any) -> np.ndarray:
    """Of two columns. NaN equals NaN."""
    counts = ops.value_counts(one)
    rows = np.flatnonzero(counts != ops.value_counts(other))
    if len(rows):
        return rows
    values = ops.flat_values(one)
    others = ops.flat_values(other)
    are_same = ops.are_same(values, others)
    if not isinstance(values, Strings):
        are_same |= (values != values) & (others != others)
    return np.searchsorted(np.cumsum(counts), np.flatnonzero(~are_same), "right")
