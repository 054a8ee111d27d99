"""Object stores, against moto's S3 server on loopback."""

import functools
import gzip
import http.server
import itertools
import json
import logging
import os
import sys
import threading
import time

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.fs
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from benchmarks import s3_server
from input_gen.io.stores import buckets, connections, folders, objects
from input_gen.io.stores.hdfs import Hdfs
from input_gen.testing import check_generator
from tests.backends.test_webdataset import shards
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    Recorder,
    ids,
    reading,
    run_python,
    trained_on,
    write,
    write_ids,
)

_buckets = (f"bucket-{number}" for number in itertools.count())
_NOISE = np.random.default_rng(0)


@pytest.fixture(scope="module")
def server():
    with s3_server.serving() as running, pytest.MonkeyPatch.context() as patch:
        for name, value in running.environment.items():
            patch.setenv(name, value)
        patch.setattr(buckets, "_RETRIES", 3)
        yield running


@pytest.fixture
def upload(server, tmp_path):
    """Copies the test's folder into a bucket of its own, and gives that one's URL."""
    bucket = next(_buckets)
    server.behave()
    server.take_counts()
    return lambda: server.upload(tmp_path, bucket)


def large_records(path, count=1200, first=0):
    """About 5 MB, which is three blocks."""
    return write(path, ({"id": first + n, "noise": _NOISE.bytes(4000)} for n in range(count)))


def large_table(count=1200, first=0):
    noise = [_NOISE.bytes(2000).hex() for _ in range(count)]
    return pa.table({"id": first + np.arange(count), "noise": noise})


def save(table, path):
    kind = path.name.partition(".")[2]
    if kind.startswith("csv"):
        text = table.to_pandas().to_csv(index=False).encode()
        path.write_bytes(gzip.compress(text, 1) if kind.endswith("gz") else text)
    elif kind == "parquet":
        pq.write_table(table, path, row_group_size=400)
    else:
        {"arrow": pyarrow.feather.write_feather, "orc": pyarrow.orc.write_table}[kind](table, path)


def table(url, **options):
    return ig.TableInputGenerator(url, **{"feature_spec": ID_SPEC, **options})


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_records_are_written_and_read_back(upload, compression):
    url = upload()
    rows = {"id": np.arange(50)}
    paths = ig.write_records(rows, f"{url}/a/b", examples_per_file=20, compression=compression)
    assert paths == [f"{url}/a/b-0000{n}-of-00003" for n in range(3)]
    for pattern in (f"{url}/a/b-*", f"{url}/a", f"{url}/a/b@3", f"{url}/**", paths):
        assert ids(ig.FilePatternInputGenerator(pattern)) == list(range(50))
    with pytest.raises(FileExistsError, match="b-00000-of-00003 exists already"):
        ig.write_records(rows, f"{url}/a/b")
    ig.write_records({"id": np.arange(5)}, f"{url}/a/b", overwrite=True)
    with connections.request(url) as (store, _):
        found = dict(store.entries("", recursive=True))
    assert found.keys() == {"a/b-00000-of-00001", "a/b.manifest.json"}


def test_a_failed_write_leaves_no_object(upload):
    url = upload()
    with pytest.raises(ig.DataError, match="example 3"):
        ig.write_records([*[{"id": 1}] * 3, {"id": "x"}], f"{url}/a", examples_per_file=1)
    with pytest.raises(ig.DataError, match="No record file matches"):
        ids(reading(f"{url}/**"))


@pytest.mark.slow
def test_records_keep_every_promise(upload, tmp_path):
    write_ids(tmp_path, [30, 10, 25])
    check_generator(functools.partial(reading, f"{upload()}/part*"))


@pytest.mark.parametrize("kind", ["parquet", "arrow", "orc", "csv", "csv.gz"])
def test_large_tables_are_read_whole_and_once(upload, server, tmp_path, kind):
    stored = [large_table(first=first) for first in (0, 1200)]
    for number, each in enumerate(stored):
        save(each, tmp_path / f"{number}.{kind}")
    specs = {**ID_SPEC, "noise": ig.FeatureSpec((), "string")}
    generator = table(upload(), feature_spec=specs, num_epochs=1, batch_size=2400)
    (batch,) = generator.create_dataset("train").as_numpy_iterator()
    noise = [each.decode() for each in batch["noise"][np.argsort(batch["id"])]]
    assert noise == pa.concat_tables(stored)["noise"].to_pylist()
    assert server.take_counts()["bytes"] <= 1.1 * sum(x.stat().st_size for x in tmp_path.iterdir())


@pytest.mark.slow
def test_text_that_is_sniffed_as_it_is_read_is_fetched_once(upload, server, tmp_path):
    for part in range(34):
        (tmp_path / f"{part}.csv").write_text("id,text\n" + f"{part},{'x' * 4000}\n" * 300)
    assert ids(table(upload(), batch_size=300)) == np.repeat(range(34), 300).tolist()
    assert server.take_counts()["bytes"] <= 1.1 * sum(x.stat().st_size for x in tmp_path.iterdir())


def test_partitions_take_few_listings(upload, server, tmp_path):
    for day in range(60):
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(pa.table({"id": [day]}), tmp_path / f"day={day}" / "part.parquet")
    specs = {**ID_SPEC, "day": ig.FeatureSpec((), "int64")}
    generator = table(upload(), feature_spec=specs, partitions={"day": (10, 49)}, batch_size=64)
    batches = generator.create_dataset("eval")
    assert server.take_counts()["requests"] < 40
    (batch,) = batches.as_numpy_iterator()
    assert batch["id"].tolist() == batch["day"].tolist() == list(range(10, 50))


def test_hadoops_spelling_and_an_empty_object_with_a_folders_name(upload, server, tmp_path):
    for own in ("a", "b/t/d=1", "b/t/d=2"):
        (tmp_path / own).mkdir(parents=True)
    (tmp_path / "a/t").mkdir()
    (tmp_path / "a/t/d=1").touch()
    for day in (1, 2):
        (tmp_path / f"b/t/d={day}/p.csv").write_text(f"id\n{day}\n")
    url, _ = (server.upload(tmp_path / own, "marked") for own in "ab")
    assert ids(table(f"{url}/t")) == ids(table("s3a://marked/t")) == [1, 2]
    assert ids(table(f"{url}/t/d=1")) == [1]


def test_a_few_partitions_of_many_are_listed_alone(upload, tmp_path, monkeypatch):
    for day in range(100):
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}" / "part.csv").write_text(f"id\n{day}\n")
    listed, usual = set(), folders._listings

    def noting(*args, **options):
        listed.update(found := usual(*args, **options))
        return found

    monkeypatch.setattr(folders, "_listings", noting)
    monkeypatch.setattr(folders, "_NAMES_IN_AN_ANSWER", 1)  # As if each day had 1,000 files.
    assert ids(table(url := upload(), partitions={"day": (10, 29)})) == list(range(10, 30))
    assert listed == {url, *(f"{url}/day={day}" for day in range(10, 30))}


@pytest.mark.slow
@pytest.mark.parametrize("is_table", [False, True])
def test_many_objects_open_with_few_requests_and_resume(upload, server, tmp_path, is_table):
    if is_table:
        for part in range(300):
            rows = pa.table({"id": [2 * part, 2 * part + 1]})
            pq.write_table(rows, tmp_path / f"{part}.parquet", row_group_size=1)
    else:
        write_ids(tmp_path, [2] * 300)
    generator = (table if is_table else reading)(upload(), num_epochs=1, batch_size=20)
    generator.create_dataset("train")
    assert server.take_counts()["requests"] < 30
    stream = ids(generator, "train")
    assert sorted(stream) == list(range(600)) != stream
    assert ids(generator, "train", start_step=27) == stream[540:]


def test_each_of_many_objects_shows_its_own_compression(upload, tmp_path):
    for part in range(40):
        write(tmp_path / f"part-{part}", [{"id": part}], "GZIP" * (part % 7 == 3))
    assert ids(reading(upload())) == list(range(40))


def test_an_epoch_of_large_objects_reads_their_bytes_once(upload, server, tmp_path):
    for part in range(3):
        large_records(tmp_path / f"part-{part}", first=1200 * part)
    assert sorted(ids(reading(upload(), num_epochs=1), "train")) == list(range(3600))
    assert server.take_counts()["bytes"] <= 1.1 * sum(x.stat().st_size for x in tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, "drop"])
@pytest.mark.parametrize("name", ["part", "part.parquet"])
def test_a_passing_fault_is_retried_and_a_lasting_one_named(
    upload, server, tmp_path, monkeypatch, fault, name
):
    monkeypatch.setattr(objects, "_MOST_KEPT_BYTES", 0)
    save(large_table(), tmp_path / name) if "." in name else large_records(tmp_path / name)
    url = f"{upload()}/{name}"
    generator = (table if "." in name else reading)(url, max_bad_records=10)
    batches, at = generator.create_dataset("eval"), f"GET {url[4:]}"
    server.behave(fault=fault, times=2, at=at)
    assert [n for x in batches for n in x["id"].numpy()] == list(range(1200))
    assert server.take_counts()["faults"] == 2
    server.behave(fault=fault, at=at)
    with pytest.raises(DATA_ERRORS, match=f"A request for {url} has failed") as error:
        list(batches)
    assert "damage" not in str(error.value)
    assert server.take_counts()["faults"] < 60


@pytest.mark.parametrize("is_table", [False, True])
def test_a_refusal_is_named(upload, server, tmp_path, monkeypatch, is_table):
    monkeypatch.setattr(objects, "_MOST_KEPT_BYTES", 0)
    (tmp_path / "a.csv").write_text("id\n1\n") if is_table else write(tmp_path / "a", [{"id": 1}])
    generator = (table if is_table else reading)(url := upload(), max_bad_records=10)
    batches = generator.create_dataset("eval")
    server.behave(fault=403)
    with pytest.raises(DATA_ERRORS, match=f"Access to {url}/a.* is refused") as error:
        list(batches)
    assert "damage" not in str(error.value) and s3_server.SECRET not in str(error.value)
    with pytest.raises(OSError, match=f"Access to {url}.* is refused"):
        generator.create_dataset("eval")


@pytest.mark.slow
@pytest.mark.parametrize("count", [5, 4, 6])
def test_a_replaced_object_is_named(upload, tmp_path, monkeypatch, count):
    monkeypatch.setattr(objects, "_MOST_KEPT_BYTES", 0)
    write(tmp_path / "a", [{"id": 1}] * 5)
    batches = reading(url := upload(), max_bad_records=10).create_dataset("eval")
    write(tmp_path / "a", [{"id": 2}] * count)
    upload()
    with pytest.raises(DATA_ERRORS, match=f"{url}/a has been replaced"):
        list(batches)
    assert ids(reading(url)) == [2] * count


def test_an_object_that_is_replaced_between_two_blocks_is_named(upload, tmp_path):
    (tmp_path / "a").write_bytes(bytes(5 * objects.BLOCK_BYTES))
    url = f"{upload()}/a"
    _, size, _, tag = folders.status(url)
    blocks = objects.open_object(objects.Version(url, size, tag)).blocks()
    assert not any(next(blocks))
    (tmp_path / "a").write_bytes(b"x" * 5 * objects.BLOCK_BYTES)
    upload()
    with pytest.raises(OSError, match="has been replaced"):
        for block in blocks:
            assert not any(block)


def test_damage_is_still_damage(upload, tmp_path):
    os.truncate(write(tmp_path / "a", [{"id": n} for n in range(20)]), 300)
    with pytest.raises(DATA_ERRORS, match=r"/a, record \d+: the file is cut off or damaged"):
        ids(reading(upload()))


@pytest.mark.slow
def test_an_estimator_goes_on_where_it_stopped(upload, tmp_path, tmp_path_factory):
    write_ids(tmp_path, [30, 30])
    generator, folder = reading(upload(), batch_size=4), tmp_path_factory.mktemp("model")
    taken = [*trained_on(generator, folder, 3), *trained_on(generator, folder, 4)]
    assert taken == ids(generator, "train", 7)


@pytest.mark.slow
def test_commands_read_and_write_a_store_and_keep_no_secret(upload, tmp_path, cli, caplog):
    rows = "".join(f"{n % 7},{'ab'[n % 2]},{n % 2}\n" for n in range(64))
    (tmp_path / "t.csv").write_text(f"x,c,y\n{rows}")
    url = upload()
    caplog.set_level(logging.DEBUG)
    settings = [f"DATA='{url}/t.csv'", f"EVAL_DATA='{url}/t.csv'", "LABEL='y'"]
    said = [
        cli("convert", f"--table={url}/t.csv", f"--output={url}/records"),
        cli("inspect", f"{url}/records"),
        cli(
            "train",
            "--gin_file=table.gin",
            "--model_dir=run",
            *(f"--gin_param={each}" for each in (*settings, "train_eval.max_steps=2")),
        ),
        cli("export", "--model_dir=run"),
        cli("predict", "--model_dir=run", f"{url}/t.csv", f"--output={url}/p.parquet"),
    ]
    assert "64" in said[1].out
    assert ig.TableInputGenerator(f"{url}/p.parquet").num_examples("eval") == 64
    texts = [x.read_bytes() for x in (tmp_path / "run").rglob("*") if x.is_file()]
    texts += [(each.out + each.err + caplog.text).encode() for each in said]
    assert not any(s3_server.SECRET.encode() in text for text in texts)


@pytest.mark.parametrize("url", ["s3://id:se/cret@bucket/a", "a,gs://anonymous:secret@bucket/a"])
def test_credentials_in_a_path_are_refused_and_not_repeated(url):
    for attempt in (reading, table, lambda path: ig.write_records({"id": np.arange(2)}, path)):
        with pytest.raises(ValueError, match="bucket's name alone") as error:
            attempt(url)
        assert "cret" not in str(error.value)


def test_what_needs_tensorflows_own_reader_says_so(upload, tmp_path):
    write_ids(tmp_path, [5])
    url = upload()
    with pytest.raises(ValueError, match="because TensorFlow itself cannot read s3://"):
        reading(url, service=ig.DataService("127.0.0.1:1")).create_dataset("train")
    with pytest.raises(ValueError, match="cannot keep checkpoints or exports in 's3://"):
        ig.export(lambda: None, model_dir=f"{url}/run", export_dir=tmp_path / "export")


def test_a_scheme_that_a_plugin_gives_tensorflow_stays_with_it(monkeypatch):
    assert connections.is_in_store("hdfs://host/a")
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", lambda: ["hdfs", "gs"])
    assert not connections.is_in_store("hdfs://host/a")
    assert connections.is_in_store("gs://bucket/a")


def test_a_store_that_tensorflow_reads_too_is_read_in_python(upload, tmp_path, monkeypatch):
    monkeypatch.setattr("input_gen.formats.records.source.is_known_to_tensorflow", lambda _: True)
    monkeypatch.delattr("input_gen.tf.portable.readers.NativeReader")
    write_ids(tmp_path, [5])
    assert ids(reading(upload())) == list(range(5))


@pytest.mark.slow
def test_a_benchmarks_process_gets_an_endpoint_that_was_set_after_the_first_began(spawn):
    code = """
import os
from benchmarks.measure import alone
alone(os.getpid)
os.environ["AWS_ENDPOINT_URL"] = "set later"
print("It has:", alone(os.getenv, "AWS_ENDPOINT_URL"))
"""
    process = spawn(sys.executable, "-c", code)
    assert process.wait(120) == 0, process.log.read_text()
    assert "It has: set later" in process.log.read_text()


@pytest.fixture
def in_google(upload, server, monkeypatch):
    """Google's XML protocol is that of S3, so the same server stands in for it."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.environment["AWS_ENDPOINT_URL"])
    monkeypatch.setattr(tf.io.gfile, "GFile", functools.partial(local_only, tf.io.gfile.GFile))
    return lambda: upload().replace("s3://", "gs://")


def local_only(usual, path, *args):
    assert "gs://" not in str(path)
    return usual(path, *args)


def test_google_folders_need_no_marker_and_a_block_is_one_request(in_google, server, tmp_path):
    for day in range(5):
        (tmp_path / f"day={day}/hour=0").mkdir(parents=True)
        (tmp_path / f"day={day}/hour=0/part.csv").write_text(f"id\n{day}\n")
    assert ids(table(in_google())) == list(range(5))
    (tmp_path / "large").write_bytes(bytes(3 * objects.BLOCK_BYTES))
    _, size, _, tag = folders.status(url := f"{in_google()}/large")
    server.take_counts()
    assert sum(map(len, objects.open_object(objects.Version(url, size, tag)).blocks())) == size
    assert server.take_counts()["requests"] == 3


def test_an_object_that_google_would_inflate_is_refused(in_google, server, tmp_path):
    (tmp_path / "a.csv").write_bytes(gzip.compress(b"id\n" + b"7\n" * 10_000))
    url = in_google()
    server.behave(fault="inflate", at=f"GET {url[4:]}/a.csv")
    with pytest.raises((*DATA_ERRORS, OSError), match="Content-Encoding: gzip"):
        ids(table(url))


def test_a_bucket_in_another_region_is_found(upload, server, tmp_path):
    write_ids(tmp_path, [3])
    url = upload()
    server.behave(fault=301, times=1)
    assert ids(reading(url)) == [0, 1, 2] and server.take_counts()["faults"] == 1


def test_a_profile_gives_credentials(upload, tmp_path, tmp_path_factory, monkeypatch):
    write_ids(tmp_path, [3])
    (profile := tmp_path_factory.mktemp("aws") / "credentials").write_text(
        "[default]\naws_access_key_id = made-up\naws_secret_access_key = made-up\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profile))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    # Were the profile passed over, the machine's role would be asked for there.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", os.environ["AWS_ENDPOINT_URL"])
    assert ids(reading(upload())) == [0, 1, 2]


@pytest.mark.slow
def test_a_run_lists_a_bucket_once(upload, tmp_path, tmp_path_factory, monkeypatch):
    write_ids(tmp_path, [30, 30])
    data, listed, usual = reading(upload(), batch_size=4), [], folders._listings
    monkeypatch.setattr(folders, "_listings", lambda x, **own: listed.append(x) or usual(x, **own))
    where = {"model_dir": tmp_path_factory.mktemp("run"), "eval_every_steps": 2}
    ig.train_eval(Recorder().model_fn, data, data, max_steps=4, **where)
    assert len(listed) == len(set(listed)) > 0


def test_hdfs_with_a_local_filesystem_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "_connect", lambda *_: Hdfs(pa.fs.LocalFileSystem()))
    url = f"hdfs://host{tmp_path}/a"
    ig.write_records({"id": np.arange(5)}, f"{url}/b", examples_per_file=3)
    batches = reading(url).create_dataset("eval")
    assert ids(reading(url)) == list(range(5))
    monkeypatch.setattr(objects, "_kept", objects._Kept())
    write(tmp_path / "a/b-00001-of-00002", [{"id": 7}] * 2)
    with pytest.raises(DATA_ERRORS, match="has been replaced"):
        list(batches)


def test_a_key_with_two_slashes_is_not_passed_over(upload, server, tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    url = upload()
    client = boto3.client("s3", endpoint_url=server.environment["AWS_ENDPOINT_URL"])
    client.put_object(Bucket=url[5:], Key="more//b.csv", Body=b"id\n2\n")
    with pytest.raises((*DATA_ERRORS, OSError), match="more//.*Copy such objects"):
        ids(table(url))


def test_keys_with_any_characters(upload, tmp_path):
    names = ["k=A%2FA/a b+c.csv", "k=é#1/d?e&f.csv", "k=[x]~{y}/100%.csv"]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(f"id\n{number}\n")
    assert sorted(ids(table(url := upload()))) == [0, 1, 2]
    assert [ids(table(f"{url}/{name}")) for name in names[:2]] == [[0], [1]]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_tar_shards_keep_the_promises_in_a_store(upload, tmp_path, suffix):
    shards(tmp_path, [12, 9, 4], suffix)
    url = upload() + "/{000..002}.tar" + suffix
    assert ids(ig.WebDatasetInputGenerator(url)) == list(range(25))
    ig.testing.check_generator(lambda: ig.WebDatasetInputGenerator(url))


def test_a_listing_that_is_cut_off_is_asked_for_again(upload, server, tmp_path):
    write_ids(tmp_path, [3, 4])
    url = upload()
    for pattern in (f"{url}/part-*", f"{url}/**"):
        server.behave(fault="drop", times=2, at=f"GET {url[4:]}")
        assert ids(reading(pattern)) == list(range(7))
        assert server.take_counts()["faults"] == 2


@pytest.mark.slow
def test_a_fork_is_refused_and_its_parent_reads_on(upload, server, tmp_path):
    write_ids(tmp_path, [3])
    code = """if 1:
        import os, sys, input_gen as ig
        from tests.helpers import ids, reading
        assert ids(reading(sys.argv[1])) == [0, 1, 2]
        if not os.fork():
            try:
                reading(sys.argv[1]).num_examples("eval")
            except OSError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        assert ids(reading(sys.argv[1])) == [0, 1, 2]
    """
    assert "'spawn'" in run_python(code, f"{upload()}/part-*", **server.environment).stdout


def test_credentials_that_last_seconds_are_renewed(upload, tmp_path, monkeypatch):
    write_ids(tmp_path, [3])
    url, calls = upload(), tmp_path / "calls"
    (tmp_path / "process.py").write_text(f"""if 1:
        import datetime, json
        open({str(calls)!r}, "a").write(".")
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=1)
        keys = dict(AccessKeyId="made-up-id", SecretAccessKey="made-up", SessionToken="t")
        print(json.dumps(dict(Version=1, Expiration=end.isoformat(), **keys)))
    """)
    (tmp_path / "config").write_text(
        f"[default]\ncredential_process = {sys.executable} {tmp_path}/process.py"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    with connections.request(url) as (store, _):
        store.read("part-000")
        before = calls.read_text()
        time.sleep(1.1)
        store.read("part-000")
    assert len(calls.read_text()) > len(before)


@pytest.mark.parametrize("is_default", [False, True])
def test_googles_external_accounts_get_their_token(tmp_path, monkeypatch, is_default):
    class Tokens(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200 if b"subject_token=own" in asked else 403)
            self.end_headers()
            self.wfile.write(b'{"access_token": "granted", "expires_in": 3600}')

    (tmp_path / "own").write_text("own")
    path = tmp_path / "application_default_credentials.json"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    if is_default:
        monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    else:
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    with http.server.HTTPServer(("127.0.0.1", 0), Tokens) as tokens:
        account = {
            "type": "external_account",
            "audience": "made-up",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"http://127.0.0.1:{tokens.server_port}",
            "credential_source": {"file": str(tmp_path / "own")},
        }
        path.write_text(json.dumps(account))
        threading.Thread(target=tokens.handle_request, daemon=True).start()
        # Connecting sends no request.
        provide = buckets.Bucket("gs", "made-up", None, None)._store.credential_provider
        assert provide()["token"] == "granted"
