"""Files that change, fail to be read, or are several compressed streams."""

import builtins
import errno
import gzip
import io
import os
import zlib

import hypothesis
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import input_gen as ig
from input_gen.formats.records.tfrecord.files import describe_file
from input_gen.formats.records.tfrecord.streams import read_records
from tests.helpers import DATA_ERRORS, example, ids, in_ram, portable, reading, write

READERS = pytest.mark.parametrize(
    ("compression", "filler"), [("", 1), ("", 10_000), ("GZIP", 300), ("ZLIB", 300)]
)


def rows(start, filler):
    count = 20_000_000 // (filler + 100) if filler > 300 else 60_000
    return (example(id=n % 100 + start, filler=os.urandom(filler)) for n in range(count))


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    lengths=st.lists(st.sampled_from([0, 1, 50, 8192, 8193, 2**18 - 16, 300_000]), max_size=9),
    compression=st.sampled_from(["", "GZIP", "ZLIB"]),
)
def test_records_of_any_lengths_come_back(tmp_path_factory, lengths, compression):
    records = [bytes([n]) * length for n, length in enumerate(lengths)]
    path = write(tmp_path_factory.getbasetemp() / "stream", records, compression)
    assert list(read_records(describe_file(path))) == records


@pytest.mark.slow
@pytest.mark.parametrize("filler", [1, 10_000])
def test_a_file_that_is_replaced_by_one_of_its_size_during_a_pass_is_an_error(tmp_path, filler):
    path, other = (write(tmp_path / name, rows(n, filler)) for name, n in [("a", 0), ("b", 1)])
    status = os.stat(path)
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.path.getsize(other) == status.st_size
    batches = iter(reading(path, shuffle=False).create_dataset("train"))
    next(batches)
    os.replace(other, path)
    with pytest.raises(DATA_ERRORS, match="a has changed while in use"):
        for _ in range(10_000):
            next(batches)


@pytest.mark.slow
@READERS
def test_a_read_that_fails_is_never_skipped_as_damage(tmp_path, monkeypatch, compression, filler):
    class Failing(io.FileIO):
        def read(self, size=-1):
            if self.tell() > 10**6:
                raise OSError(errno.EACCES, "Permission denied")
            return super().read(size)

    path, usual = write(tmp_path / "a", rows(0, filler), compression), open
    dataset = reading(path, max_bad_records=1).create_dataset("eval")
    monkeypatch.setattr(
        builtins, "open", lambda x, *a, **k: Failing(x) if x == path else usual(x, *a, **k)
    )
    with pytest.raises(DATA_ERRORS, match="be read: Permission denied"):
        list(dataset)


@pytest.mark.slow
def test_a_network_error_is_never_skipped_as_damage(tmp_path, monkeypatch):
    usual = tf.io.gfile.GFile.read

    def failing(file, size):
        if file.tell():
            raise tf.errors.UnavailableError(None, None, "The connection was reset.")
        return usual(file, size)

    path = in_ram(write(tmp_path / "a", rows(0, 1)))
    dataset = reading(path, max_bad_records=1).create_dataset("eval")
    monkeypatch.setattr(tf.io.gfile.GFile, "read", failing)
    with pytest.raises(tf.errors.OpError, match="connection was reset"):
        list(dataset)


def test_a_failed_read_of_tensorflows_is_named_as_a_possible_cause(tmp_path, monkeypatch):
    usual = tf.data.TFRecordDataset
    failure = lambda: tf.data.Dataset.from_tensors(f"{tmp_path}/gone").map(tf.io.read_file)  # noqa: E731
    monkeypatch.setattr(
        tf.data, "TFRecordDataset", lambda *a, **k: usual(*a, **k).take(2).concatenate(failure())
    )
    with pytest.raises(
        tf.errors.OpError, match="If `input-gen validate` finds it sound, a read has"
    ):
        ids(portable(write(tmp_path / "a", [{"id": 1}] * 5)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compress", "between"),
    [(zlib.compress, b""), (gzip.compress, gzip.compress(b""))],
    ids=["ZLIB", "GZIP"],
)
def test_joined_streams_give_all_their_records_or_an_error(tmp_path, compress, between):
    write(tmp_path / "plain", ({"id": n % 100} for n in range(100)))
    half = compress((tmp_path / "plain").read_bytes())
    (tmp_path / "a").write_bytes(half + between + half)
    for path in (f"{tmp_path}/a", in_ram(tmp_path / "a")):
        assert ids(reading(path, max_bad_records=1)) == ids(reading(path)) == [*range(100)] * 2
        assert reading(path).num_examples("eval") == ig.summarize(path).records == 200
    remote = reading(tmp_path / "a", service=ig.DataService("localhost:1"))
    with pytest.raises(ig.DataError, match="joined in a way that TensorFlow's reader stops at"):
        remote.create_dataset("train")
