"""What a host's core count changes must never show in the batches."""

import contextlib
import os
import threading
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import input_gen as ig
from input_gen.engine import machine
from input_gen.engine.source import ReadOptions
from tests import rows
from tests.helpers import ID_SPEC, add_noise, assert_same, batches, gradient, reading, write

COUNT = 600
IDS = np.arange(COUNT)
TOKENS = {"tokens": ig.FeatureSpec((None,), "int64")}
CROP = ig.FeatureSpec((8, 8, 3), "uint8", data_format="jpeg", fit=ig.RandomResizedCrop())
SMALL = {"batch_size": 50, "shuffle_buffer_size": 200, "num_epochs": 2}


@contextlib.contextmanager
def pretending(cores):
    """So little data would be read on one thread, and in one task."""
    with (
        mock.patch.object(os, "sched_getaffinity", lambda _: range(cores), create=True),
        mock.patch.object(machine, "_quotas", list),
        mock.patch("input_gen.engine.source._BYTES_WORTH_THREADS", 0),
        mock.patch("input_gen.engine.source._BLOCK_ROWS", 32),
        mock.patch("input_gen.formats.tables.source._BLOCK_ROWS", 32),
    ):
        assert machine.cores() == cores
        yield


def example(n):
    return {"id": n, "tokens": np.arange(1 + n % 7) + n}


def files(folder, name="part", compression="", count=5):
    for n, own in enumerate(np.array_split(range(COUNT), count)):
        write(folder / f"{name}-{n}", map(example, own), compression)
    return f"{folder}/{name}-*"


def table(folder, extension):
    frame = pd.DataFrame({"id": range(COUNT), "word": [f"w{n % 11}" for n in range(COUNT)]})
    for n in range(3):
        own, path = frame[n::3], folder / f"{n}.{extension}"
        if extension == "parquet":
            own.to_parquet(path, index=False, row_group_size=70)
        elif extension == "jsonl":
            own.to_json(path, orient="records", lines=True)
        else:
            own.to_csv(path, index=False)
    return ig.TableInputGenerator(folder, **SMALL)


def joined(folder):
    sets = {"id": files(folder, "a"), "b": files(folder, "b", count=2)}
    specs = {key: ig.FeatureSpec((), "int64", name="id", dataset_key=key) for key in sets}
    return ig.DatasetMapInputGenerator(sets, feature_spec=specs, **SMALL)


def images(folder):
    for n in range(60):
        (folder / "ab"[n % 2]).mkdir(exist_ok=True)
        Image.fromarray(gradient(16 + n, 24)).save(folder / "ab"[n % 2] / f"{n}.jpg")
    return ig.ImageFolderInputGenerator(folder, feature_spec={"image": CROP}, **SMALL)


def prepared(folder):
    from tests.tfds_builders import Assorted

    builder = Assorted(data_dir=folder)
    builder.download_and_prepare()
    return ig.TFDSInputGenerator(builder, feature_spec=ID_SPEC, label_keys=[], **SMALL)


class Parted(ig.InputGenerator):
    def list_parts(self):
        return range(6)

    def read_examples(self, part):
        return ({"id": n} for n in range(part, COUNT, 6))


def doubled(features, labels):
    return {"id": tf.stack([features["id"], -features["id"]])}, labels


def transformed(folder):
    transforms = [ig.Filter(lambda features, _: features["id"] % 3 > 0), ig.FlatMap(doubled)]
    return reading(files(folder), transforms=transforms, **SMALL)


def mixed(folder):
    members = {"files": reading(files(folder)), "rows": ig.ArrayInputGenerator({"id": -IDS})}
    return ig.MixtureInputGenerator(members, **SMALL)


WITH_IDS = {
    "records": lambda at: reading(files(at), **SMALL),
    "compressed": lambda at: reading(files(at, compression="GZIP"), **SMALL),
    "csv": lambda at: table(at, "csv"),
    "compressed csv": lambda at: table(at, "csv.gz"),
    "jsonl": lambda at: table(at, "jsonl"),
    "parquet": lambda at: table(at, "parquet"),
    "dataset map": joined,
    "tfds": prepared,
    "arrays": lambda _: ig.ArrayInputGenerator({"id": IDS}, **SMALL),
    "indexed": lambda _: ig.IndexedInputGenerator([{"id": n} for n in IDS], **SMALL),
    "generator": lambda _: ig.GeneratorInputGenerator(lambda: ({"id": n} for n in IDS), **SMALL),
    "parts": lambda _: Parted(**SMALL),
    "random": lambda _: ig.RandomInputGenerator(size=COUNT, feature_spec=ID_SPEC, **SMALL),
    "constant": lambda _: ig.ConstantInputGenerator(7, size=COUNT, feature_spec=ID_SPEC, **SMALL),
    "cache": lambda at: reading(files(at), cache=True, **SMALL),
}
IN_THE_GRAPH = {
    "noise": lambda at: reading(files(at), preprocess_fn=add_noise, **SMALL),
    "table": lambda at: table(at, "parquet"),
    "image folder": images,
    "mixture": mixed,
    "transforms": transformed,
    "pack": lambda at: reading(files(at), feature_spec=TOKENS, batching=ig.Pack(16), **SMALL),
    "bucket": lambda at: reading(
        files(at), feature_spec=TOKENS, batching=ig.Bucket("tokens", [4]), **SMALL
    ),
}


def on_any_cores(read):
    found = []
    for cores in (1, 2, 16, 96):
        with pretending(cores):
            found.append(read())
    assert found[0]
    return found


@pytest.mark.parametrize(
    "name", [x if x == "parquet" else pytest.param(x, marks=pytest.mark.slow) for x in WITH_IDS]
)
def test_every_backend_gives_the_same_rows_on_any_cores(tmp_path, name):
    generator = WITH_IDS[name](tmp_path)
    resumed = {"shard": ig.Shard(1, 2), "start_step": 1} if name != "tfds" else {}
    first, *others = on_any_cores(
        lambda: [rows.ids(generator, "train"), rows.ids(generator, "train", **resumed)]
    )
    assert others == [first] * 3


@pytest.mark.slow
@pytest.mark.parametrize("name", IN_THE_GRAPH)
def test_the_graph_gives_the_same_batches_on_any_cores(tmp_path, name):
    generator = IN_THE_GRAPH[name](tmp_path)
    first, *others = on_any_cores(lambda: batches(generator, "train"))
    assert_same(others, [first] * 3)


def test_evaluation_is_in_stored_order_on_many_cores(tmp_path):
    with pretending(96):
        assert rows.ids(reading(files(tmp_path, compression="GZIP"))) == list(IDS)


def test_the_blocks_of_one_text_file_are_parsed_side_by_side(tmp_path):
    """Each block is held up until three are under way, as parsing in turn never is."""
    pd.DataFrame({"id": range(5000)}).to_csv(tmp_path / "a.csv", index=False)
    barrier = threading.Barrier(3)
    generator = ig.TableInputGenerator(tmp_path, feature_spec=ID_SPEC)

    def held_up(rows):
        with contextlib.suppress(threading.BrokenBarrierError):
            met.append(barrier.wait(20))
            barrier.abort()
        return source.faults(rows)

    met = []
    with pretending(16):
        source = generator.make_source("eval")
        list(source.scan(ReadOptions(32), held_up))
    assert met


def test_one_path_gives_one_order_however_it_is_spelt(tmp_path, monkeypatch):
    files(tmp_path)
    monkeypatch.chdir(tmp_path)
    spellings = (f"{tmp_path}/part-*", f"file://{tmp_path}/part-*", "part-*", f"{tmp_path}//.")
    first, *others = (rows.ids(reading(each, **SMALL), "train") for each in spellings)
    assert others == [first] * 3 and first[:COUNT] != list(IDS)


@pytest.mark.slow
def test_ordinary_parquet_shuffles_well_and_draws_no_warning(tmp_path, caplog):
    columns = {f"c{n}": np.arange(50_000) * 7919 + n for n in range(12)}
    pd.DataFrame(columns).to_parquet(first := tmp_path / "first", index=False)
    for n in range(160):
        (folder := tmp_path / "table" / f"id={n}").mkdir(parents=True)
        (folder / "part.parquet").hardlink_to(first)
    specs = dict.fromkeys(["id", *columns], ID_SPEC["id"])
    generator = ig.TableInputGenerator(tmp_path / "table", feature_spec=specs, batch_size=256)
    assert min(len(set(batch)) for batch in rows.id_batches(generator, "train", 20)) >= 30
    assert not [each for each in caplog.records if each.levelname == "WARNING"]
