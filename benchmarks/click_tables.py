"""The click logs as CSV, as Parquet and as records, each with the same rows."""

import functools
import pathlib
import shutil
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import input_gen as ig
from benchmarks.data import COUNTS, ID_KEYS, LABEL, Data, clicks

_FILES, _ROWS_IN_A_FILE = 10, 20_000


def click_specs(*, int_ids: bool) -> dict[str, ig.FeatureSpec]:
    ids = (
        ig.FeatureSpec((), "int64", default=0)
        if int_ids
        else ig.FeatureSpec((), "string", default=b"")
    )
    return {**COUNTS, **dict.fromkeys(ID_KEYS, ids)}


def click_files(data: Data, kind: str, *, int_ids: bool = False) -> str:
    """The pattern of the files of one kind: `"csv"`, `"parquet"` or `"records"`."""

    def write(folder: pathlib.Path) -> None:
        if kind == "records":
            specs = click_specs(int_ids=int_ids) | LABEL
            rows = (row for each in _tables(int_ids) for row in each.to_pylist())
            ig.write_records(rows, folder / "part", specs=specs, examples_per_file=_ROWS_IN_A_FILE)
            (folder / "part.manifest.json").unlink()
            return
        for number, table in enumerate(_tables(int_ids)):
            path = folder / f"part-{number}.{kind}"
            if kind == "csv":
                plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
                pyarrow.csv.write_csv(table, path, plain)
            else:
                pq.write_table(table, path)

    return data.copies_of(f"click_{kind}{'_int' * int_ids}", write)


def large_table(data: Data, kind: str, size: int, build: str) -> pathlib.Path:
    """A folder of about `size` bytes: `"many files"`, `"one file"` or `"one row group"`."""
    paths = sorted(pathlib.Path(click_files(data, kind)).parent.iterdir())
    copies = round(size / sum(path.stat().st_size for path in paths))

    def write(folder: pathlib.Path) -> None:
        if build == "many files":
            for number, path in enumerate(paths * copies):
                (folder / f"part-{number}.{kind}").hardlink_to(path)
        elif kind == "csv":
            with (folder / "all.csv").open("wb") as whole:
                for number, path in enumerate(paths * copies):
                    with path.open("rb") as part:
                        part.seek(len(part.readline()) * bool(number))
                        shutil.copyfileobj(part, whole)
        else:
            # Large row groups compress better, so a first try shows how many copies it takes.
            stored = write_as_one(folder / "all.parquet", copies)
            write_as_one(folder / "all.parquet", round(copies * size / stored))

    def write_as_one(path: pathlib.Path, copies: int) -> int:
        table = pa.concat_tables([pq.read_table(paths[0].parent)] * copies)
        pq.write_table(table, path, len(table) if build == "one row group" else None)
        return path.stat().st_size

    return data.built(f"click_{kind}-{size}-{build}", write)


def _tables(int_ids: bool) -> Iterator[pa.Table]:
    def cell(row: dict[str, Any], key: str) -> Any:
        return int(row[key], 16) if int_ids and key in ID_KEYS and key in row else row.get(key)

    for start in range(0, len(_rows()), _ROWS_IN_A_FILE):
        rows = _rows()[start : start + _ROWS_IN_A_FILE]
        yield pa.table({key: [cell(x, key) for x in rows] for key in (*LABEL, *COUNTS, *ID_KEYS)})


@functools.cache
def _rows() -> list[dict[str, Any]]:
    return list(clicks(_FILES * _ROWS_IN_A_FILE))
