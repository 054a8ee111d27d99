"""A generator for every backend and transform, on made-up readings of sensors."""

import functools
import io
import pathlib
import tarfile
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

import input_gen as ig

BATCH_SIZE = 128
_DEVICES = 5000
_ROWS_FOR_AN_IMAGE = 20
_SCALARS = {
    "device": ig.FeatureSpec((), "int64"),
    "site": ig.FeatureSpec((), "string"),
    **{f"level{n}": ig.FeatureSpec((), "float32") for n in range(6)},
}
_LISTS = {"events": ig.FeatureSpec((None,), "int64")}
_IMAGE = ig.FeatureSpec((48, 48, 3), "uint8", data_format="jpeg", fit=ig.RandomResizedCrop())


@functools.cache
def readings(count: int) -> dict[str, Any]:
    random = np.random.default_rng(count)
    columns: dict[str, Any] = {f"level{n}": random.random(count, np.float32) for n in range(6)}
    columns["device"] = random.integers(_DEVICES, size=count)
    columns["site"] = np.array([f"site-{n}" for n in random.zipf(1.5, count)], object)
    columns["events"] = [random.integers(999, size=n) for n in random.integers(4, 60, count)]
    return columns


def write(count: int, folder: pathlib.Path) -> None:
    columns = readings(count)
    scalars = {key: columns[key] for key in _SCALARS}
    specs = {**_SCALARS, **_LISTS}
    ig.write_records(columns, folder / "records/r", specs=specs)
    ig.write_records(columns, folder / "gzip/r", specs=specs, compression="GZIP")
    table = pa.table(scalars)
    pq.write_table(table, folder / "a.parquet", row_group_size=5000)
    pyarrow.csv.write_csv(table, folder / "a.csv")
    table.to_pandas().to_json(folder / "a.jsonl", orient="records", lines=True)
    with pa.ipc.new_file(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table, 5000)
    with h5py.File(folder / "a.h5", "w") as file:
        file.update(scalars | {"site": scalars["site"].astype("S")})
    _write_images(count // _ROWS_FOR_AN_IMAGE, folder)


def generators(count: int, folder: pathlib.Path) -> dict[str, Callable[[], ig.InputGenerator]]:
    bind = functools.partial
    plain: dict[str, Any] = {"feature_spec": _SCALARS, "batch_size": BATCH_SIZE}
    records = bind(ig.FilePatternInputGenerator, folder / "records", **plain)
    lists = bind(records, feature_spec=_LISTS)

    def table(kind: str, **options: Any) -> ig.InputGenerator:
        return ig.TableInputGenerator(folder / f"a.{kind}", **plain, **options)

    def row(number: int) -> dict[str, Any]:
        return {key: readings(count)[key][number] for key in _SCALARS}

    def by(transform: Any) -> Callable[[], ig.InputGenerator]:
        return bind(records, transforms=[transform])

    items = type("Items", (), {"__len__": lambda _: count, "__getitem__": lambda _, n: row(n)})
    halves = {
        key: x.replace(dataset_key="ab"[n % 2]) for n, (key, x) in enumerate(_SCALARS.items())
    }
    devices = {"device": np.arange(_DEVICES), "age": np.arange(_DEVICES) / 7}
    return {
        "records": records,
        "GZIP records": bind(ig.FilePatternInputGenerator, folder / "gzip", **plain),
        "CSV": bind(table, "csv"),
        "Parquet": bind(table, "parquet"),
        "JSON lines": bind(table, "jsonl"),
        "Arrow": bind(table, "arrow"),
        "HDF5": lambda: _hdf5(str(folder / "a.h5"), **plain),
        "arrays": lambda: ig.ArrayInputGenerator(readings(count), **plain),
        "generator": bind(ig.GeneratorInputGenerator, lambda: map(row, range(count)), **plain),
        "indexed": bind(ig.IndexedInputGenerator, items(), **plain),
        "random": bind(
            ig.RandomInputGenerator, size=count, feature_spec=_LISTS, batch_size=BATCH_SIZE
        ),
        "image folder": bind(
            ig.ImageFolderInputGenerator,
            folder / "images",
            feature_spec={"image": _IMAGE},
            batch_size=BATCH_SIZE,
        ),
        "tar shards": bind(
            ig.WebDatasetInputGenerator,
            folder / "a.tar",
            feature_spec={"jpg": _IMAGE},
            batch_size=BATCH_SIZE,
        ),
        "dataset map": bind(
            ig.DatasetMapInputGenerator,
            dict.fromkeys("ab", folder / "records"),
            feature_spec=halves,
            batch_size=BATCH_SIZE,
        ),
        "mixture": lambda: ig.MixtureInputGenerator(
            {"a": records(), "b": table("parquet")}, **plain
        ),
        "cache": bind(records, cache=True),
        "max_bad_records": bind(records, max_bad_records=5),
        "Filter": by(ig.Filter(lambda x, y: x["level0"] > 0.3)),
        "Split": by(ig.Split("site", 0, 0.8)),
        "Sample": by(ig.Sample("site", {"site-1": 0.3})),
        "Map": by(ig.Map(lambda x, y: (x | {"square": x["level0"] ** 2}, y))),
        "PyMap": by(ig.PyMap(lambda x, y: (x | {"size": len(x["site"])}, y))),
        "Transform": lambda: records(transforms=[_with_a_sum()]),
        "Join": lambda: records(transforms=[ig.Join(ig.ArrayInputGenerator(devices), "device")]),
        "FlatMap": bind(lists, transforms=[ig.FlatMap(lambda x, y: (x, y))]),
        "Windows": bind(lists, transforms=[ig.Windows(4)]),
        "Pack": bind(lists, batching=ig.Pack(128)),
        "Bucket": bind(lists, batching=ig.Bucket("events", [16, 32])),
    }


NEW = ("HDF5", "Transform")
"""Those that the last release does not have."""


def _hdf5(pattern: str, **options: Any) -> ig.InputGenerator:
    from examples.hdf5_generator import HDF5InputGenerator

    return HDF5InputGenerator(pattern, **options)


def _with_a_sum() -> Any:
    class WithASum(ig.Transform):
        def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
            return rows.append_column("sum", pc.add(rows["level0"], rows["level1"]))

    return WithASum()


def _write_images(count: int, folder: pathlib.Path) -> None:
    random = np.random.default_rng(0)
    with tarfile.open(folder / "a.tar", "w") as tar:
        for number in range(count):
            blots = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
            path = folder / f"images/{number % 4}/{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            blots.resize((96, 80)).save(path)
            info = tarfile.TarInfo(path.name)
            info.size = path.stat().st_size
            tar.addfile(info, io.BytesIO(path.read_bytes()))
