"""`TransformRows`: the stage of a user's `Transform`.

Nothing tells which row a result comes from. So the transform runs on fixed groups of rows, and a
result is known by its group and its place among that group's results.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from input_gen.engine.columns import ops
from input_gen.engine.columns.arrow_types import is_binary, shape_and_values, spec_of_type
from input_gen.engine.columns.deferred import Deferred, any_is_random, empties
from input_gen.engine.columns.to_arrow import array_of_column, array_of_images
from input_gen.engine.conversion import ValueConverter
from input_gen.engine.decoder import Pieces
from input_gen.engine.rows import Rows, rows_of_ids, take
from input_gen.engine.source import Flow, Origin, ReadOptions, Source
from input_gen.engine.steps.examples import Examples, key_named, unseen_key
from input_gen.engine.steps.groups import InGroups
from input_gen.engine.steps.step import Step
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import DataError, NothingLeft, SpecError, listing
from input_gen.lazy import eagerly
from input_gen.order.seeds import permutation
from input_gen.specs import dtypes
from input_gen.specs.expected import with_a_default
from input_gen.specs.feature_spec import FeatureSpec, is_image
from input_gen.specs.hidden import BARE, IDENTITY, IDENTITY_KEY, PASSED, UNSEEN, Hidden, with_hidden
from input_gen.specs.schema import (
    BOX,
    FEATURES,
    LABELS,
    Columns,
    Schema,
    beside,
    decoded_beside,
    stored_name,
)
from input_gen.specs.structure import Path
from input_gen.transforms.map import batched_like
from input_gen.transforms.nulls import by_name, copy_name, hidden_copies, nulls_of
from input_gen.transforms.transform import ArrowStep

_MEASURED_ROWS = 255
_MOST_ROWS_WITHOUT_A_TYPE = 10_000
_GROUP_BYTES = 2**23


class _Given(NamedTuple):
    """One of the columns that the transform gets."""

    path: Path
    spec: FeatureSpec
    array: Deferred
    is_encoded: bool = False


class TransformRows(InGroups):
    """The last of `steps` is the transform.

    Args:
        later: The steps that come after those, which may need its nulls or its rows' identities.
    """

    def __init__(self, stored: Source, steps: StepList, later: Sequence[Step]) -> None:
        self._steps = steps
        self._step = cast(ArrowStep, steps.placed[-1][1])
        self._flow = np.zeros(2, np.int64)
        super().__init__(stored, steps[:-1], self._arrays_to_give)
        self._has_fixed_counts &= self._step.fn.one_to_one or not any_is_random(self.columns)
        self._decode = self.runner.compiled(self.columns)

        taken, results = self._first_results_with_types()
        made = self._schema_of(results.schema)
        self._copies = hidden_copies(by_name(made), later)
        unseen = {copy_name(name): spec for name, spec in self._copies.items()}
        if later or any(spec.fit for spec in made.specs.values()):
            unseen[IDENTITY] = FeatureSpec((), dtypes.int64)
        hidden = {PASSED: self.runner.examples[-1].hidden.get(PASSED, {}), UNSEEN: unseen}
        self._converter = self._converter_for(made, hidden, results.schema)
        self.decoder = self._converter.decoder

        self.growth = len(results) / taken
        self.made_bytes = max(results.nbytes // len(results), 1)
        most = int(_GROUP_BYTES / max(self.growth * self.made_bytes, 1))
        self.held_rows = max(min(self.runner.piece_rows, most), 1)

    def count(self, options: ReadOptions) -> np.ndarray | None:
        if not self._step.fn.one_to_one or any(x.drops or x.cuts for x in self.runner.steps):
            return super().count(options)
        counts = self.inner.count(options)
        if counts is None:
            return None
        return np.array([counts[units].sum() for units in self._members], np.int64)

    def flows(self) -> Iterator[Flow]:
        yield from super().flows()
        yield Flow(self._step, *self._flow.tolist())

    def _origin_from(self, inner: Origin) -> Origin:
        return inner._replace(
            content_key=None,  # The transform may be edited, so what comes of it is never stored.
            made_by=(*inner.made_by, self._steps),
            needs_python=f"{self._step} is Python code",
            repeats_itself=inner.repeats_itself and not any_is_random(self.columns),
        )

    def _of_a_group(self, rows: Rows, row_id: int, options: ReadOptions) -> Rows:
        if self.inner.access.has_small_units:  # So that any part of the group is a fair sample.
            rows = take(rows, permutation(len(rows), 0))
        run = functools.partial(self._transformed, row_id, options.is_counting)
        results: Rows = self.runner.explained(run, self.runner.fetched(rows, options.epoch))
        if not options.is_counting:
            self._flow += len(rows), len(results)
        return results

    def _transformed(self, row_id: int, is_counting: bool, pieces: Pieces) -> Rows:
        results, passed = self._applied(pieces)
        ids = np.full(len(results), row_id)
        if is_counting or not len(ids):
            return rows_of_ids(ids)
        if set(results.schema.names) != self._keys.keys():
            raise DataError(
                f"{self._step} gives the columns {listing(results.schema.names)}, but at first it "
                f"gave {listing(self._keys)}. Return the same for all rows."
            )
        values = {key: results[name] for name, key in self._keys.items()}
        values[IDENTITY_KEY] = ops.mixed(row_id, np.arange(len(ids)))
        for name, key in self._copied.items():
            values[unseen_key(copy_name(name))] = values[key]
        return self._converter.converted(ids, values | passed)

    def _applied(self, pieces: Pieces) -> tuple[pa.RecordBatch, Columns]:
        """The results, and for each the hidden columns of the row that it comes from."""
        columns = self._decode(pieces)
        rows = pa.RecordBatch.from_pydict(columns["given"])
        passed = columns["passed"]
        if not len(rows):
            return rows, passed
        if self._step.fn.one_to_one or not passed:
            return self._called_on(rows), passed
        singles = [self._called_on(rows[row : row + 1]) for row in range(len(rows))]
        origins = np.arange(len(rows)).repeat(list(map(len, singles)))
        tables = [pa.table(each) for each in singles if len(each)] or [pa.table(singles[0])]
        results = _as_batch(pa.concat_tables(tables, promote_options="permissive"))
        return results, {key: ops.take(column, origins) for key, column in passed.items()}

    def _called_on(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        step = self._step
        try:
            results = step.fn.apply(rows)
        except Exception as error:
            message = f"{step} raises {type(error).__name__}: {error}"
            if isinstance(error, KeyError):
                message += f". In {self._steps.mode} mode it gets {listing(rows.schema.names)}."
            raise DataError(message) from error
        if isinstance(results, pa.Table):
            results = _as_batch(results)
        if not isinstance(results, pa.RecordBatch):
            raise TypeError(f"{step} must return an Arrow record batch, not {results!r:.60}.")
        if step.fn.one_to_one and len(results) != len(rows):
            raise DataError(f"{step} is one_to_one, but makes {len(results)} rows of {len(rows)}.")
        return results

    def _arrays_to_give(self, examples: Examples) -> tuple[None, dict[str, Any]]:
        self._given = _columns_to_give(examples)
        prefix = f"{FEATURES}/{PASSED}/"
        return None, {
            "given": {name: each.array for name, each in self._given.items()},
            "passed": {k: x for k, x in examples.hidden_columns().items() if k.startswith(prefix)},
        }

    def _first_results_with_types(self) -> tuple[int, pa.RecordBatch]:
        """How many rows were tried, and their results. A column of only nulls may have no type."""
        taken = 0
        found: list[pa.Table] = []
        results = None
        with eagerly():
            for rows in self.runner.first_rows():
                own, _ = self.runner.explained(self._applied, self.runner.fetched(rows))
                if len(own):
                    found.append(pa.table(own))
                    results = _as_batch(pa.concat_tables(found, promote_options="permissive"))
                if results is None:
                    continue
                taken += len(rows)
                kinds = [shape_and_values(kind)[1] for kind in results.schema.types]
                is_enough = taken >= _MEASURED_ROWS or results.nbytes >= _GROUP_BYTES
                if is_enough and (pa.null() not in kinds or taken >= _MOST_ROWS_WITHOUT_A_TYPE):
                    break
        if results is None:
            raise NothingLeft(
                f"{self._steps} leaves nothing of the data. Check it against the values that "
                "`input-gen inspect` shows, or give it only the `modes` that it is meant for."
            )
        return taken, results

    def _schema_of(self, results: pa.Schema) -> Schema:
        """It also settles which key each column goes to, and which specs are inferred."""
        if len(set(results.names)) < len(results.names):
            raise SpecError(
                f"{self._step} gives two columns of one name: {listing(results.names)}."
            )
        before = {name: self._given[name] for name in results.names if name in self._given}
        paths = {name: (FEATURES, *name.split("/")) for name in results.names}
        paths |= {name: each.path for name, each in before.items()}
        if sum(path[0] == FEATURES for path in paths.values()) > 1:  # A bare one joins the others.
            paths |= {name: (FEATURES, name) for name, path in paths.items() if path == (FEATURES,)}
        self._paths = paths
        self._inferred: list[Path] = []
        specs = {paths[x.name]: self._spec_of(x, before.get(x.name)) for x in results}
        return Schema.from_leaves(specs).with_every_masks_image()

    def _spec_of(self, field: pa.Field, before: _Given | None) -> FeatureSpec:
        path = self._paths[field.name]
        if before and before.is_encoded and is_binary(shape_and_values(field.type)[1]):
            return before.spec
        if path in self._step.stated_specs:
            return self._step.stated_specs[path].replace(name=stored_name(path))
        if before and before.array.empty.type == field.type:
            return before.spec
        spec = spec_of_type(field.type, field.name)
        if self._step.gives_lists and spec.shape:
            spec = spec.replace(shape=(None, *spec.shape[1:]))
        if before:
            spec = batched_like(before.spec, spec, path)
        if path[0] != FEATURES:
            return spec
        self._inferred.append(path)
        return with_a_default(spec)

    def _converter_for(self, made: Schema, hidden: Hidden, results: pa.Schema) -> ValueConverter:
        whole = Schema(with_hidden(made.features, hidden), made.labels)
        keys = {
            (FEATURES,) if path == (FEATURES, BARE) else path: key
            for key, path in whole.paths.items()
        }
        self._keys = {name: keys[path] for name, path in self._paths.items()}
        self._copied = {
            stored_name(x): keys[x] for x in self._paths.values() if stored_name(x) in self._copies
        }
        encoded = [
            key
            for name, key in self._keys.items()
            if is_image(whole.specs[key])
            and is_binary(shape_and_values(results.field(name).type)[1])
        ]
        # A later step that asks for a column's nulls gets them, so none is filled in.
        inferred = [keys[x] for x in self._inferred if stored_name(x) not in self._copies]
        passed = empties(self.columns["passed"])
        place = f"a result of {self._step} (`validate` finds the faults of stored rows)"
        return ValueConverter(whole, self._steps.mode, lambda _: place, encoded, passed, inferred)


def _columns_to_give(examples: Examples) -> dict[str, _Given]:
    """By name. Images stay encoded only if all can, as a mask must be cropped with its image."""
    schema = examples.schema
    pending = [key for key, spec in schema.specs.items() if is_image(spec) or spec.fit]
    are_encoded = all(examples.columns[key].encoded for key in pending)
    given: dict[str, _Given] = {}
    for key, path in schema.paths.items():
        spec = schema.specs[key]
        column = examples.columns[key]
        name = stored_name(path) if len(path) > 1 else str(spec.name)
        if name in given:
            name = f"{LABELS}/{name}"
        if key in pending and are_encoded:
            array = Deferred.of(functools.partial(array_of_images, spec=spec), column.encoded)
            given[name] = _Given(path, spec, array, is_encoded=True)
            continue
        if spec.keep_box:
            box = decoded_beside(spec)[BOX]
            array = Deferred.of(
                functools.partial(array_of_column, spec=box), examples.columns[key + BOX]
            )
            given[f"{name}_box"] = _Given(beside(path, "box"), box, array)
        spec = spec.replace(fit=None, keep_box=False)
        given[name] = _Given(path, spec, _array_with_nulls(examples, key, spec))
    return given


def _array_with_nulls(examples: Examples, key: str, spec: FeatureSpec) -> Deferred:
    def as_array(column: Any, is_null: np.ndarray | None = None) -> pa.Array:
        return array_of_column(column, spec, is_null)

    name = stored_name(examples.schema.paths[key])
    are_null = nulls_of(examples, name) if key_named(name, examples.schema) == key else None
    if are_null is None:
        return Deferred.of(as_array, examples.columns[key])
    return Deferred.of(as_array, examples.columns[key], are_null)


def _as_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)
