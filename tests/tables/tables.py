"""Writes tables with other libraries, and reads them back as plain lists."""

import gzip
import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq

import input_gen as ig
from input_gen.cli.terminal import as_lists
from input_gen.engine.columns.unbatching import examples_in
from input_gen.tf.graphs import iterate

INT, FLOAT, TEXT = (ig.FeatureSpec((), dtype) for dtype in ("int64", "float64", "string"))


def _arrow(table, path, rows, new=pa.ipc.new_file):
    with new(str(path), table.schema) as writer:
        writer.write_table(table, rows)


def _jsonl(table, path, _):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def _csv_gz(table, path, _):
    with gzip.open(path, "wb") as file:
        pyarrow.csv.write_csv(table, file)


WRITERS = {
    "parquet": lambda table, path, rows: pq.write_table(table, path, rows),
    "arrow": _arrow,
    "arrows": lambda table, path, rows: _arrow(table, path, rows, pa.ipc.new_stream),
    "orc": lambda table, path, _: pyarrow.orc.write_table(table, str(path)),
    "csv": lambda table, path, _: pyarrow.csv.write_csv(table, str(path)),
    "csv.gz": _csv_gz,
    "jsonl": _jsonl,
}


def save(path, content, rows_in_a_group=None):
    """Text and bytes as they are, and columns in the format that the name tells."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        WRITERS[path.name.partition(".")[2]](pa.table(content), path, rows_in_a_group)
    return str(path)


def columns(patterns, specs=None, mode="eval", **options):
    """All values by key, with strings decoded. Lists come unpadded if their layout says so."""
    options = {"batch_size": 4096, "num_epochs": 1, **options}
    generator = ig.TableInputGenerator(patterns, feature_spec=specs, **options)
    found = {}
    for batch in iterate(lambda: generator.create_dataset(mode)):
        for row in examples_in(batch[0] | batch[1] if isinstance(batch, tuple) else batch):
            for key, value in row.items():
                found.setdefault(key, []).append(decoded(as_lists(value)))
    return found


def decoded(value):
    if isinstance(value, dict):
        return {key: decoded(as_lists(item)) for key, item in value.items()}
    if isinstance(value, list):
        return [decoded(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def ragged(dtype, depth=1, **options):
    return ig.FeatureSpec((None,) * depth, dtype, layout="ragged", **options)
