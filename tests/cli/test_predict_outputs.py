"""What `predict` writes, and where."""

import bz2
import datetime
import decimal
import gzip
import io
import json
import lzma
import os
import pathlib
import shutil
import threading

import gin
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.cli.outputs import write_predictions
from tests.helpers import write
from tests.tables.tables import save

CONFIG = """
import tests.cli.test_predict_outputs
train_eval.model = @doubling
train_eval.train_input = @TableInputGenerator()
train_eval.max_steps = 1
TableInputGenerator.file_patterns = 'in.csv'
InputGenerator.feature_spec = {'x': @FeatureSpec()}
FeatureSpec.shape = ()
FeatureSpec.dtype = 'float32'
"""
X = {"x": ig.FeatureSpec((), "float32")}
ROWS = "phone,id,x\n+4915112345,9007199254740993,1\n007,,2\n"


@gin.configurable
def doubling(features, mode):
    step = tf.compat.v1.train.get_global_step().assign_add(1)
    predictions = {"twice": features["x"] * 2}
    return tf.estimator.EstimatorSpec(mode, predictions, tf.constant(0.0), step)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = ig.TableInputGenerator(save(folder / "in.csv", ROWS), feature_spec=X)
    ig.train_eval(doubling, data, model_dir=folder / "run", max_steps=1)
    save(folder / "run/config.gin", CONFIG)
    return folder


@pytest.fixture
def predict(trained, tmp_path, cli):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return lambda *args, **options: cli("predict", "--model_dir=run", *args, **options)


@pytest.mark.by_version
def test_ids_of_a_text_file_come_back_as_they_are_stored(predict):
    said = predict("in.csv", "--passthrough=phone,id", "--output=out.csv").err
    assert pathlib.Path("out.csv").read_text() == ROWS.replace(",x", ",twice").replace(
        ",1\n", ",2.0\n"
    ).replace(",2\n", ",4.0\n")
    assert not said
    lines = predict("in.csv", "--passthrough=phone,id").out.splitlines()
    assert list(map(json.loads, lines)) == [
        {"phone": "+4915112345", "id": 2**53 + 1, "twice": 2},
        {"phone": "007", "id": None, "twice": 4},
    ]


@pytest.mark.by_version
def test_typed_columns_come_back_with_their_nulls(predict, tmp_path):
    stored = {
        "id": [None, 7],
        "price": [decimal.Decimal("1.50"), None],
        "at": [datetime.datetime(2025, 3, 1, 10), None],
        "tags": [["a", None], None],
    }
    save(tmp_path / "t/day=01/a.parquet", stored | {"x": [1.0, 2.0]})
    predict("t", "--passthrough=id,price,at,tags,day", "--output=out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == stored | {"day": ["01"] * 2, "twice": [2, 4]}


def test_a_record_that_lacks_its_id_gives_a_null(predict, tmp_path):
    write(tmp_path / "records", [{"x": 1.0, "id": 5}, {"x": 2.0}])
    lines = predict("records", "--passthrough=id").out.splitlines()
    assert [json.loads(line)["id"] for line in lines] == [5, None]


@pytest.mark.slow
def test_ids_follow_their_rows_through_a_filter_and_a_mixture(trained, tmp_path, caplog):
    def member(name):
        text = "id,x\n" + "".join(f"{name}{n},{n}\n" for n in range(9000))
        keep = [ig.Filter(lambda features, _: features["x"] % 4000 == 1), ig.Split("id", 0, 1)]
        path = save(tmp_path / f"{name}.csv", text)
        return ig.TableInputGenerator(path, feature_spec=X, transforms=keep)

    data = ig.MixtureInputGenerator({name: member(name) for name in "ab"})
    rows = ig.predict(doubling, data, model_dir=trained / "run", passthrough=["id"])
    assert [(x["id"].decode(), x["twice"]) for x in rows] == [
        (f"{name}{n}", 2 * n) for name in "ab" for n in (1, 4001, 8001)
    ]
    assert "inferred" not in caplog.text


@pytest.mark.parametrize(
    "command",
    [
        "predict --model_dir=run in.csv --output=in.csv",
        "predict --model_dir=run *.csv --output=link.csv",
        "predict --model_dir=run --output=./in.csv in.csv",
        "predict --model_dir=run in.csv --output=run/input_specs.json",
        "analyze in.csv --output=in.csv",
        "inspect in.csv --save_specs=in.csv",
        "analyze in.csv --specs=specs.json --output=specs.json",
        "convert --records=data/t-* --output=data --overwrite",
    ],
)
def test_no_command_writes_over_what_it_reads(predict, cli, tmp_path, command):
    (tmp_path / "link.csv").symlink_to("in.csv")
    ig.save_specs(X, "specs.json")
    ig.write_records([{"x": 1.0}], "data/t")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "among the files that this command reads" in cli(*command.split(), status=1).err
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("suffix", "inflate"),
    [
        ("gz", gzip.decompress),
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zst", lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()),
    ],
)
def test_the_name_decides_format_and_compression(tmp_path, suffix, inflate):
    write_predictions([{"id": b"a", "y": 0.5}], str(path := tmp_path / f"x.CSV.{suffix}"))
    assert pd.read_csv(io.BytesIO(inflate(path.read_bytes()))).values.tolist() == [["a", 0.5]]


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet.gz", "x.csv.zip"])
def test_a_name_of_another_format_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="End it in .parquet"):
        write_predictions([{"y": 1}], str(tmp_path / name))


def test_a_pipe_is_written_to_and_a_link_is_followed(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_predictions([{"y": 1}], str(pipe))
    reader.join(10)
    assert received == ['{"y": 1}\n'] and pipe.is_fifo()
    (link := tmp_path / "link").symlink_to(tmp_path / "real")
    write_predictions([{"y": 1}], str(link))
    assert link.is_symlink() and (tmp_path / "real").read_text() == received[0]
