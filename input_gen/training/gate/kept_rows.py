"""A bounded sample of an eval input, which a gated folder keeps as an Arrow file.

The rows are as the transforms have left them, so no later side table or function changes them.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.binding import binding_of, derived
from input_gen.engine.columns import ops
from input_gen.engine.columns.stacking import unstacked
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.columns.strings import Strings
from input_gen.engine.columns.to_arrow import array_of_column
from input_gen.engine.job import BEGINNING, Job
from input_gen.engine.placement import Placement
from input_gen.engine.runs import plain_runs
from input_gen.errors import DataError
from input_gen.formats.arrays.generator import ArrayInputGenerator
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.io.storage import replacing
from input_gen.lazy import eagerly
from input_gen.modes import EVAL
from input_gen.opening import open_input
from input_gen.order.shares import Shard
from input_gen.specs.expected import with_a_default
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import BARE, PASSED, without_hidden
from input_gen.specs.schema import (
    BOX,
    FEATURES,
    NULL,
    Columns,
    Schema,
    beside,
    decoded_beside,
    unflatten_pair,
)

MOST_ROWS = 100_000
MOST_BYTES = 2**26

_FORMAT = {b"format": b"input-gen gate rows", b"version": b"1"}
_DRAW = "draw"


def save_sample(source: InputGenerator, path: str, group_by: str | None, steps: int | None) -> None:
    """Keeps the rows with the lowest draws. Those of one group share theirs, and so stay whole."""
    kept: list[pa.Table] = []
    limit = np.inf
    with eagerly():
        for rows in _blocks_of(source, group_by, steps):
            kept.append(rows.filter(rows[_DRAW].to_numpy() < limit))
            if sum(map(_share_of_the_room, kept)) > 2:
                table, limit = _with_lowest_draws(pa.concat_tables(kept), limit)
                kept = [table]
    table, _ = _with_lowest_draws(pa.concat_tables(kept), limit)
    table = table.drop_columns(_DRAW).replace_schema_metadata(_FORMAT)
    with replacing(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def sample_like(source: InputGenerator, path: str) -> InputGenerator:
    """The kept rows in the place of this input's. A column that is new since then is null."""
    table = _read(path)
    whole = open_input(source, EVAL).source.schema
    features, hidden = without_hidden(whole.features)
    seen = Schema(features, whole.labels)

    def as_kept(key: str, spec: FeatureSpec) -> FeatureSpec:
        if key not in table.column_names:
            spec = with_a_default(spec)
        stored = dict.fromkeys(("data_format", "fit", "shape_key", "dataset_key"))
        return spec.replace(name=key, keep_box=False, convert=False, **stored)

    specs = {}
    for key, spec in seen.specs.items():
        specs[seen.paths[key]] = as_kept(key, spec)
        if spec.keep_box:
            specs[beside(seen.paths[key], "box")] = as_kept(key + BOX, decoded_beside(spec)[BOX])
    passed = {name: as_kept(_passed_key(name), x) for name, x in hidden.get(PASSED, {}).items()}
    feature_spec, label_spec = unflatten_pair(specs)
    # Gin would give it any option that is left out, as it does the user's generators.
    kept = ArrayInputGenerator(
        dict(zip(table.column_names, table.columns, strict=True)),
        feature_spec=feature_spec,
        label_spec=label_spec,
        label_keys=None,
        batch_size=source.batch_size,
        remainder=source.remainder,
        preprocess_fn=source.preprocess_fn,
        transforms=(),
        batching=None,
        cache=False,
    )
    return derived(kept, model=binding_of(source).model, passed=passed)


def _blocks_of(
    source: InputGenerator, group_by: str | None, steps: int | None
) -> Iterator[pa.Table]:
    opened = dataclasses.replace(open_input(source, EVAL), bucket=None, remainder="keep")
    data = opened.source

    def as_columns(stacks: list[Stack], edges: list[int]) -> tuple[Columns, int]:
        return unstacked(stacks, data.decoder.stack_specs), edges[-1]

    done = 0
    job = Job(opened, Placement(Shard(), source.batch_size))
    for columns, count in plain_runs(job, BEGINNING, as_columns)():
        draws = np.arange(done, done + count)
        if group_by:
            draws = _codes_of(columns[_passed_key(group_by)], draws)
        arrays = {_DRAW: pa.array(ops.as_share(ops.mixed(draws)))}
        for key, spec in data.schema.specs.items():
            name = key.replace(f"{FEATURES}/{BARE}", FEATURES)
            arrays[name] = array_of_column(columns[key], spec, columns.get(key + NULL))
            if spec.keep_box:
                arrays[name + BOX] = array_of_column(columns[key + BOX], decoded_beside(spec)[BOX])
        if steps and done + count >= steps * source.batch_size:
            yield pa.table(arrays).slice(0, steps * source.batch_size - done)
            return
        yield pa.table(arrays)
        done += count


def _codes_of(keys: Any, otherwise: np.ndarray) -> np.ndarray:
    """An integer for each row, by the first value of its key."""
    counts = ops.value_counts(keys)
    values = ops.flat_values(keys)
    codes = otherwise.copy()
    firsts = (np.cumsum(counts) - counts)[counts > 0]
    if isinstance(values, Strings):
        codes[counts > 0] = ops.fingerprints(values[firsts])
    else:
        codes[counts > 0] = ops.float_bits(values[firsts])
    return codes


def _share_of_the_room(table: pa.Table) -> float:
    return float(max(len(table) / MOST_ROWS, table.nbytes / MOST_BYTES))


def _with_lowest_draws(table: pa.Table, limit: float) -> tuple[pa.Table, float]:
    """As many as there is room for, and the draw below which they lie."""
    share = _share_of_the_room(table)
    if share <= 1:
        return table, limit
    draws = table[_DRAW].to_numpy()
    count = max(int(len(table) / share), 1)
    limit = np.partition(draws, min(count, len(draws) - 1))[min(count, len(draws) - 1)]
    rows = np.flatnonzero(draws < limit)
    if not len(rows):  # One group is larger than all the room.
        rows = np.flatnonzero(draws == limit)[:count]
    return table.take(rows), limit


def _passed_key(name: str) -> str:
    return f"{FEATURES}/{PASSED}/{name}"


def _read(path: str) -> pa.Table:
    remedy = "Restore it, or delete it to have the next period judged on its own rows alone."
    try:
        table = pa.ipc.open_file(filesystems.read_whole(path)).read_all()
    except pa.ArrowInvalid as error:
        raise DataError(f"{path} is damaged ({error}). {remedy}") from None
    if table.schema.metadata != _FORMAT:
        raise DataError(f"{path} is not of the version that this input-gen reads. Upgrade it.")
    return table
