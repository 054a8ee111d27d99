"""A bounded sample of a generator's stored rows, from all over its data, with their nulls."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.binding import binding_of, derived, expecting, transform_options, with_transforms
from input_gen.engine.columns import ops
from input_gen.engine.columns.stacking import unstacked, with_rows
from input_gen.engine.columns.varying import Varying, row_offsets
from input_gen.engine.mixing.mixture import Mixture
from input_gen.engine.rows import (
    Rows,
    concatenate,
    have_a_fault,
    have_faults,
    in_pieces,
    rows_of_ids,
    take,
)
from input_gen.engine.source import Input, Medium, ReadOptions, Source
from input_gen.engine.steps.runner import Runner, with_objects
from input_gen.engine.steps.step import Lookup
from input_gen.errors import Mismatch, SpecError
from input_gen.formats.files.source import FileSource
from input_gen.generator import InputGenerator
from input_gen.lazy import eagerly
from input_gen.modes import PREDICT, TRAIN
from input_gen.opening import open_input
from input_gen.order.seeds import permutation
from input_gen.specs.expected import Expected
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import LABELS, NULL, Schema
from input_gen.transforms.options import TransformOptions

_ROWS = 20_000
_CELLS = 10**6
_BYTES = 2**25
_ROWS_READ_IN_ORDER = 200_000  # Units that cannot be read from the middle are read this far.
_LARGE_UNITS = 32
_OBJECTS = 8
_BYTES_QUICK_TO_INDEX = 2**29
# Code may take long for each.
_FIRST_PIECE = 64
_ROWS_OF_PYTHON = 1000
_MOST_PARTS = 256


@dataclasses.dataclass(frozen=True)
class Column:
    """Some rows of one feature or label.

    Attributes:
        nulls: The rows that have no value: the default stood in, or it is NaN or empty.
        values: Those of the other rows, end to end. Text is `str`.
        class_names: What its numbers mean, if the data says.
        parts: What `values` do not show of a value that is no scalar: the lengths of its lists, or
            the numbers at each of its places.
    """

    spec: FeatureSpec
    is_label: bool
    rows: int
    nulls: int
    values: np.ndarray
    class_names: Sequence[str] | None = None
    parts: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def followed_by(self, other: "Column") -> "Column":
        if self.values.dtype.hasobject != other.values.dtype.hasobject:
            return self
        return dataclasses.replace(
            self,
            rows=self.rows + other.rows,
            nulls=self.nulls + other.nulls,
            values=np.concatenate([self.values, other.values]),
            class_names=self.class_names if self.class_names == other.class_names else None,
            parts={
                key: np.concatenate([own, other.parts[key]])
                for key, own in self.parts.items()
                if key in other.parts
            },
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowSample:
    """Columns by stored name, with their rows in stored order.

    Attributes:
        is_whole: Whether it holds every row.
        examples: About how many rows the data has, if that is known.
        faults: Those of the rows that were left out.
        partitions: The columns that a table's folders give.
    """

    columns: dict[str, Column]
    is_whole: bool
    examples: int | None
    faults: list[Mismatch]
    partitions: frozenset[str]


def as_stored(generator: InputGenerator, **reading: Any) -> InputGenerator:
    """A copy that gives the stored rows, with no check of their labels."""
    expected = dataclasses.replace(
        binding_of(generator).expected or Expected(), classes={}, **reading
    )
    plain = with_transforms(generator, TransformOptions())
    return derived(plain, expected=expected, cache=False, passed={})


def sample_of(generator: InputGenerator, mode: str) -> RowSample:
    """With the columns of its side tables, by the names that their `Join`s give them."""
    sample = _sample_of(generator, mode)
    for name, (join, table) in side_tables_of(generator, mode).items():
        side = sample_of(table, PREDICT)
        columns = {join.prefix + k: x for k, x in side.columns.items() if k not in join.table_keys}
        # The sample does not tell which values of several columns lie in one row.
        key, *others = join.keys_read
        if join.missing == "default" and key in sample.columns and not others:
            with contextlib.suppress(SpecError):  # A Map may make the key of that column.
                matches = _matches(join.with_table(table), sample.columns[key])
                columns[f"matches of {name}"] = matches
        sample = dataclasses.replace(
            sample, columns=columns | sample.columns, is_whole=sample.is_whole and side.is_whole
        )
    return sample


def _matches(join: Lookup, keys: Column) -> Column:
    """Whether each key has a row. If fewer do, all that they would add has become defaults."""
    values = keys.values
    if values.dtype.hasobject:
        values = np.fromiter((x.encode(errors="surrogateescape") for x in values), object)
    are_found = join.has(values.astype(keys.spec.dtype.as_numpy_dtype), keys.spec)
    return Column(FeatureSpec((), "bool"), False, len(values), 0, are_found.astype(np.int64))


def side_tables_of(
    generator: InputGenerator, mode: str
) -> dict[str, tuple[Lookup, InputGenerator]]:
    """Each `Join` of this mode by name, and its table as the contract has it read."""
    known = (binding_of(generator).expected or Expected()).side_tables
    members = generator.member_generators().values()
    joins = {
        k: x for each in (*members, generator) for k, x in transform_options(each).joins.items()
    }
    return {
        name: (join, expecting(join.table, known.get(name)))
        for name, join in joins.items()
        if mode in join.modes
    }


def _sample_of(generator: InputGenerator, mode: str) -> RowSample:
    """Code that never gives the same twice may be draining a queue, so it gives no sample."""
    usual = open_input(as_stored(generator), mode)
    marked = open_input(as_stored(generator, marks_nulls=True), mode).source
    sources = [source for _, source in marked.stored_sources()]
    columns: dict[str, Column] = {}
    faults: list[Mismatch] = []
    is_whole = True
    for source, (_, plain) in zip(sources, usual.source.stored_sources(), strict=True):
        most = max(min(_ROWS, _CELLS // len(source.schema.specs), _BYTES // source.row_bytes), 2)
        if source.origin.code:
            most = min(most, _ROWS_OF_PYTHON)
        with eagerly():
            if not source.seems_to_repeat():
                is_whole = False
                continue
            # Training needs the index of plain files anyway, and then finds it made.
            is_cheap = mode == TRAIN or source.size.stored_bytes <= _BYTES_QUICK_TO_INDEX
            if not isinstance(source, FileSource) or (source.is_seekable and is_cheap):
                source = source.split(usual.order.window or plain.window)
            rows, has_all = _some_rows(source, max(most // len(sources), 2))
            found, own_faults, done = _decoded(source, rows, most // len(sources) + 1)
        is_whole &= has_all and done == len(rows)
        columns = _merged([columns, found])
        faults = faults + own_faults
    keys = (key for x in sources for key in getattr(getattr(x, "table", None), "partitions", ()))
    return RowSample(
        columns=columns,
        is_whole=is_whole,
        examples=marked.size.examples,
        faults=faults,
        partitions=frozenset(keys),
    )


def every_row_of(
    generator: InputGenerator, mode: str, names: Collection[str]
) -> Iterator[dict[str, Column]]:
    """These columns of the rows that the transforms at the front keep, a block at a time.

    Those of side tables come first.
    """
    for join, table in side_tables_of(generator, mode).values():
        stored = [name.removeprefix(join.prefix) for name in names if name.startswith(join.prefix)]
        for side in every_row_of(table, PREDICT, set(stored) - set(join.table_keys)):
            yield {join.prefix + name: column for name, column in side.items()}
    transforms = transform_options(generator).transforms
    front = tuple(itertools.takewhile(lambda x: x.drops or mode not in x.modes, transforms))
    is_narrow = not any(each.runs_users_code for each in front)  # A function may read any column.
    only = frozenset([*names, *(key for each in front for key in each.keys_read)])
    reader = as_stored(generator, marks_nulls=True, only=only if is_narrow else None)
    for source in members_of(
        open_input(with_transforms(reader, TransformOptions(front)), mode).source
    ):
        schema = source.schema
        runner = Runner(source)
        _, decoded = runner.examples[-1].whole()
        keys = [key for key, spec in schema.specs.items() if spec.name in names]
        wanted = [*keys, *(key + NULL for key in keys if schema.specs[key].keep_null)]
        decode = runner.compiled(with_objects({key: decoded[key] for key in wanted}))

        def columns(rows: Rows, runner: Runner = runner, decode: Any = decode) -> list[Any]:
            pieces = in_pieces(rows, runner.piece_rows)
            return [
                _columns(runner.stored, runner.explained(decode, runner.fetched(x))) for x in pieces
            ]

        with eagerly():
            blocks = source.scan(ReadOptions(source.block_rows), columns) if keys else iter(())
        while True:
            with eagerly():  # Not across a `yield`, whose consumer may be building a graph.
                block = next(blocks, None)
            if block is None:
                break
            yield from block


def stored_schema(generator: InputGenerator, mode: str) -> Schema:
    """The specs that the stored rows are read by. For a mixture, those of its first member."""
    source = open_input(as_stored(generator, widened=frozenset()), mode).source
    return next(source.stored_sources())[1].schema


def members_of(data: Input) -> list[Source]:
    if isinstance(data, Mixture):
        return [source for member in data.members for source in members_of(member.source)]
    assert isinstance(data, Source)
    return [data]


def _some_rows(source: Source, wanted: int) -> tuple[Rows, bool]:
    """Whole small units, or the beginnings of large ones; and whether that is all the data."""
    count = len(source.units.weights)
    if source.access.has_small_units and source.access.medium is not Medium.STORE:
        chosen = math.ceil(wanted * count / (source.size.examples or 1))
        groups = [np.sort(permutation(count, 0)[:chosen])]
        most = math.inf
    else:
        chosen = (
            _OBJECTS
            if source.access.medium is Medium.STORE and not source.access.has_small_units
            else _LARGE_UNITS
        )
        groups = list(np.sort(permutation(count, 0)[:chosen])[:, None])
        most = min(_ROWS_READ_IN_ORDER, 2 * _BYTES // source.size.example_bytes)
        most = max(
            wanted if source.access.medium is Medium.GENERATOR else most, len(groups)
        ) // len(groups)
    size = _FIRST_PIECE if source.access.medium is Medium.GENERATOR else source.block_rows
    options = ReadOptions(int(min(size, most)))

    def beginning(units: np.ndarray) -> tuple[list[Rows], bool]:
        found = []
        rows = 0
        for task in source.read(units, options):
            found.append(block := task())
            rows = rows + len(block)
            if rows >= most:
                return found, False
        return found, True

    read = list(source.executor.run("read", [functools.partial(beginning, x) for x in groups]))
    blocks = [block for found, _ in read for block in found if len(block)]
    has_all = chosen >= count and all(has_ended for _, has_ended in read)
    return concatenate(blocks) if blocks else rows_of_ids(np.zeros(0, np.int64)), has_all


def _decoded(
    source: Source, rows: Rows, most: int
) -> tuple[dict[str, Column], list[Mismatch], int]:
    """Some of these rows as columns, the faults that were met, and how many rows were tried."""
    faults: list[Mismatch] = []
    if have_faults([rows]):  # These cost nothing to find, so all rows that were read count.
        marked = np.flatnonzero(have_a_fault(rows))
        faults += (fault for _, fault in source.faults(take(rows, marked[: _ROWS // 20])))
        rows = take(rows, np.flatnonzero(~have_a_fault(rows)))
    chosen = permutation(len(rows), 0)[:most]
    if not len(chosen):
        return {}, faults, 0
    decoder = source.decoder.stored
    stacks, bad = decoder.checked([source.fetch(take(rows, np.sort(chosen)))])
    faults += (fault for _, fault in bad)
    good = np.setdiff1d(np.arange(len(chosen)), [row for row, _ in bad])
    if not len(good):
        return {}, faults, len(chosen)
    columns = unstacked(with_rows(stacks, decoder.stack_specs, good), decoder.stack_specs)
    decoded = {key: ops.as_objects(column) for key, column in columns.items()}
    return _columns(source, decoded), faults, len(chosen)


def _merged(pieces: Sequence[Mapping[str, Column]]) -> dict[str, Column]:
    whole: dict[str, Column] = {}
    for name, column in (each for piece in pieces for each in piece.items()):
        whole[name] = whole[name].followed_by(column) if name in whole else column
    return whole


def _columns(source: Source, decoded: Mapping[str, Any]) -> dict[str, Column]:
    found = {}
    for key, spec in source.schema.specs.items():
        if key not in decoded or spec.dtype.is_complex:
            continue
        column = decoded[key]
        if isinstance(column, Varying):
            values = column.values
            sizes = np.diff(row_offsets(column)[-1])
        else:
            values = column.ravel()
            sizes = np.full(len(column), math.prod(column.shape[1:]))
        rows = len(sizes)
        step = max(len(values) // max(len(sizes), 2 * _ROWS), 1) | 1
        places = np.arange(0, len(values), step)  # Not every pixel is needed.
        values = values[places]
        owners = np.searchsorted(np.cumsum(sizes), places, "right")
        is_null = (sizes == 0) | decoded.get(key + NULL, False)
        is_value = (values != b"") if values.dtype.hasobject else np.isfinite(values.astype(float))
        if step == 1:
            is_null |= np.bincount(owners[is_value], minlength=rows) == 0
        values = values[is_value & ~is_null[owners]]
        found[str(spec.name)] = Column(
            spec,
            source.schema.paths[key][0] == LABELS,
            rows,
            int(is_null.sum()),
            _as_text(values) if values.dtype.hasobject else _as_numbers(values),
            source.class_names.get(str(spec.name)),
            _parts_of(column, ~is_null),
        )
    return found


def _parts_of(column: Any, are_there: np.ndarray) -> dict[str, np.ndarray]:
    """Of a large array, such as an image, the places are those of its last axis."""
    if isinstance(column, Varying):
        sizes = [*column.groups, *column.shapes.T]
        return {f"length {axis}": own for axis, own in enumerate(sizes)}
    if column.ndim == 1 or column.dtype.hasobject or not are_there.any():
        return {}
    rows = column[are_there]
    if rows[0].size > _MOST_PARTS:  # One stretch of each row, from anywhere in it.
        stretches = rows.reshape(len(rows), -1, rows.shape[-1])
        chosen = np.random.default_rng(0).integers(stretches.shape[1], size=len(rows))
        rows = stretches[np.arange(len(rows)), chosen, :_MOST_PARTS]
    places = rows.reshape(len(rows), -1).T.astype(np.float64)
    return {f"place {at}": own[np.isfinite(own)] for at, own in enumerate(places)}


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.fromiter((x.decode(errors="surrogateescape") for x in values.tolist()), object)


def _as_numbers(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64 if values.dtype.kind in "biu" else np.float64)
