"""A real dispatcher and real workers, each in a process of its own."""

import itertools
import re

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import (
    COMMAND,
    DATA_ERRORS,
    ID_SPEC,
    Recorder,
    add_noise,
    free_port,
    gradient,
    id_files,
    ids,
    reading,
    wait_until,
    write,
)
from tests.test_layouts import KINDS, RECORDS, assert_same_batch, specs_of


def serve(fork, *flags):
    process = fork(*COMMAND, "serve", "--trusted_network", *flags)
    process.is_up = lambda: re.search("(Dispatcher|Worker) on ", process.log.read_text())
    return process


@pytest.mark.slow
def test_the_life_of_a_service(tmp_path, fork):
    """One test, as starting the servers takes longer than all that it does with them."""
    port = free_port()
    address, dispatch = (
        f"localhost:{port}",
        ("dispatcher", f"--port={port}", f"--work_dir={tmp_path}/state"),
    )
    images = np.stack([gradient(16, 16)] * 400)
    specs = {**ID_SPEC, "image": ig.FeatureSpec((16, 16, 3), "uint8", data_format="jpeg")}
    ig.write_records(
        {"id": np.arange(400), "image": images}, tmp_path / "a", specs=specs, examples_per_file=10
    )

    def remote(num_epochs=None, files="a-*", **options):
        common = {
            "batch_size": 10,
            "shuffle_buffer_size": 10,
            "preprocess_fn": add_noise,
            "num_epochs": num_epochs,
        }
        service = ig.DataService(address, **options)
        return ig.FilePatternInputGenerator(
            tmp_path / files, service=service, feature_spec=specs, **common
        )

    dispatcher = serve(fork, *dispatch)
    wait_until(dispatcher.is_up, dispatcher)
    with pytest.raises(tf.errors.OpError, match="no worker delivers"):
        ids(remote(timeout_ms=2000), "train", 1)
    workers = [serve(fork, "worker", f"--dispatcher={address}") for _ in range(2)]
    wait_until(lambda: all(worker.is_up() for worker in workers), *workers)

    for use_compression in (False, True):
        recorder, generator = (
            Recorder(),
            remote(1, use_compression=use_compression, output_dir=tmp_path / "graph"),
        )
        recorder.estimator(tmp_path / f"run-{use_compression}").train(
            generator.create_dataset_input_fn("train")
        )
        seen = tf.nest.map_structure(lambda *x: np.concatenate(x), *recorder.seen)
        assert sorted(seen["id"]) == list(range(400)) and len(set(seen["noise"])) > 395
        assert np.abs(seen["image"].astype(int) - images).mean() < 4
        assert (
            "EncodeJpeg" in (tmp_path / "graph/worker_graph.pbtxt").read_text()
        ) == use_compression
    trainers = [ids(remote(2), "train", shard=ig.Shard(n, 2)) for n in range(2)]
    assert sorted(itertools.chain(*trainers)) == sorted([*range(400)] * 2)
    members = {"a": remote(files="a-0000[01]*"), "b": remote(files="a-0003[89]*")}
    mixed = ids(ig.MixtureInputGenerator(members, service=ig.DataService(address)), "train", 20)
    assert 0.3 < np.mean(np.array(mixed) < 20) < 0.7

    path = write(tmp_path / "lists", RECORDS)
    for layout, kind in KINDS.items():
        options = {"feature_spec": specs_of(layout), "service": ig.DataService(address)}
        for batch in reading(path, batch_size=3, **options).create_dataset("train").take(4):
            wanted = tf.io.parse_example(tf.gather(RECORDS, batch["id"]), {"x": kind})["x"]
            assert_same_batch(batch["x"], wanted)

    good = next(tf.data.TFRecordDataset(str(tmp_path / "a-00000-of-00040")).as_numpy_iterator())
    write(tmp_path / "bad", [good] * 20 + [{"id": 1, "image": b"no image"}])
    with pytest.raises(
        (*DATA_ERRORS, tf.errors.UnknownError), match="bad, record 20: feature image"
    ):
        ids(remote(1, files="bad"), "train")

    recorder = Recorder()
    estimator = recorder.estimator(tmp_path / "twice")
    for _ in range(2):
        estimator.train(remote().create_dataset_input_fn("train"), steps=5)
    assert len(recorder.seen) == 10

    stream = iter(remote().create_dataset("train"))

    def goes_on():  # For more batches than all the buffers hold.
        return sum(1 for _ in itertools.islice(stream, 250)) == 250

    assert goes_on()
    finite = iter(remote(20, timeout_ms=15_000).create_dataset("train"))
    taken = [len(batch["id"]) for batch in itertools.islice(finite, 100)]
    workers[0].kill()
    assert goes_on()
    with pytest.raises(tf.errors.OpError, match="A worker seems to have ended") as error:
        taken.extend(len(batch["id"]) for batch in finite)
    assert f"{8000 - sum(taken):,} of 8,000 examples have not come" in error.value.message
    dispatcher.kill()
    dispatcher.wait()
    dispatcher = serve(fork, *dispatch)
    assert goes_on()

    impatient = iter(remote(timeout_ms=10_000).create_dataset("train"))
    next(impatient)
    dispatcher.kill()
    with pytest.raises(tf.errors.OpError, match="no dispatcher answers"):
        list(itertools.islice(impatient, 100_000))


@pytest.mark.slow
def test_a_dead_address_is_an_error_and_evaluation_stays_local(tmp_path):
    generator = id_files(
        tmp_path, [5], service=ig.DataService(f"localhost:{free_port()}", timeout_ms=1000)
    )
    assert ids(generator) == list(range(5))
    with pytest.raises(tf.errors.OpError, match="in 1000 ms, and no dispatcher answers"):
        Recorder().estimator(tmp_path / "run").train(
            generator.create_dataset_input_fn("train"), steps=1
        )


def test_what_cannot_run_remotely_is_refused_at_once(tmp_path):
    service = ig.DataService("localhost:1")
    for generator in (
        ig.ArrayInputGenerator(np.ones(3), service=service),
        ig.GeneratorInputGenerator(lambda: [{"id": 1}], service=service),
        id_files(tmp_path, [3], service=service, cache=True),
    ):
        with pytest.raises(ValueError, match="cannot run on a data service.*leave `service` out"):
            generator.create_dataset_input_fn("train")

    def in_python(features, labels):
        return {"id": tf.numpy_function(abs, [features["id"]], tf.int64)}, labels

    with pytest.raises(ValueError, match="calls Python"):
        id_files(tmp_path, [3], service=service, preprocess_fn=in_python).create_dataset("train")
