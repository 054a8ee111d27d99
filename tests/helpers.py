"""Record files written with protobuf alone, and short ways to read what a generator gives."""

import dataclasses
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
import time
from unittest import mock

import google_crc32c
import hypothesis
import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.engine.job import Job
from tests.forks import Fork

ROOT = pathlib.Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
SAMPLE = ROOT / "models" / "fashion_mnist"
ID_SPEC = {"id": ig.FeatureSpec((), "int64")}
COMMAND = [sys.executable, "-m", "input_gen_launcher"]
# Once a dataset runs, TensorFlow wraps our error in its own, with the same message.
DATA_ERRORS = (ig.DataError, tf.errors.InvalidArgumentError)

needs_shared_data = pytest.mark.skipif(not SHARED_DATA.exists(), reason="no real record files")


def feature(value):
    if isinstance(value, tf.train.Feature):
        return value
    result = tf.train.Feature()
    values = [value] if isinstance(value, bytes) else value
    if isinstance(values, list) and values and isinstance(values[0], bytes):
        result.bytes_list.value.extend(values)
    elif np.asarray(value).dtype.kind == "f":
        result.float_list.value.extend(np.ravel(value).tolist())
    else:
        result.int64_list.value.extend(np.ravel(value).tolist())
    return result


def example(lists=None, **features):
    result = tf.train.SequenceExample()
    for key, value in features.items():
        result.context.feature[key].CopyFrom(feature(value))
    for key, steps in (lists or {}).items():
        result.feature_lists.feature_list[key].feature.extend(map(feature, steps))
    return result.SerializeToString()


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else example(**record))
    return str(path)


def write_ids(folder, sizes, key="id", name="part", compression=""):
    """Files that hold the ids 0, 1, 2 and so on between them. Returns their pattern."""
    starts = np.cumsum([0, *sizes])
    for index in range(len(sizes)):
        rows = ({key: n} for n in range(starts[index], starts[index + 1]))
        write(pathlib.Path(folder) / f"{name}-{index:03d}", rows, compression)
    return f"{folder}/{name}-*"


def id_files(folder, sizes, **options):
    return ig.FilePatternInputGenerator(write_ids(folder, sizes), feature_spec=ID_SPEC, **options)


def batches(generator, mode="eval", steps=-1, **options):
    return list(generator.create_dataset(mode, **options).take(steps).as_numpy_iterator())


def id_batches(generator, mode="eval", steps=-1, **options):
    found = batches(generator, mode, steps, **options)
    return [(batch[0] if isinstance(batch, tuple) else batch)["id"].tolist() for batch in found]


def ids(generator, mode="eval", steps=-1, **options):
    return [each for batch in id_batches(generator, mode, steps, **options) for each in batch]


def read(tmp_path, records, specs, **options):
    """The one batch that these records make under these specs."""
    path = write(tmp_path / "records", records)
    (batch,) = batches(
        ig.FilePatternInputGenerator(path, feature_spec=specs, batch_size=999, **options)
    )
    return batch


def assert_same(found, wanted):
    """The same structure, shapes, dtypes and values."""
    tf.nest.map_structure(
        lambda *pair: np.testing.assert_array_equal(*map(np.asarray, pair), strict=True),
        found,
        wanted,
    )


def png(pixels):
    return tf.io.encode_png(pixels).numpy()


def jpeg(pixels):
    return tf.io.encode_jpeg(pixels, quality=95).numpy()


def gradient(height, width, channels=3):
    """A smooth picture in which every channel differs."""
    rows, columns = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    planes = [rows, columns, (rows + columns) / 2, 1 - rows][:channels]
    return (np.stack(planes, axis=-1) * 255).astype(np.uint8)


def add_noise(features, labels, seed):
    noise = tf.random.stateless_uniform(tf.shape(features["id"]), seed)
    return {**features, "noise": noise}, labels


class Recorder:
    """A `model_fn` that learns nothing, and keeps the features of each training step."""

    def __init__(self):
        self.seen = []

    def estimator(self, folder, **config):
        api = ig.load_estimator()
        return api.Estimator(self.model_fn, str(folder), api.RunConfig(**config))

    def model_fn(self, features, mode):
        seen = self.seen

        class Hook(tf.estimator.SessionRunHook):
            def before_run(self, _):
                return tf.estimator.SessionRunArgs(features)

            def after_run(self, _, values):
                seen.append(values.results)

        values = tf.cast(features["id"], tf.float32)
        with tf.control_dependencies([values]):  # As with real gradients: no batch, no step.
            train_op = tf.compat.v1.train.get_global_step().assign_add(1)
        return tf.estimator.EstimatorSpec(
            mode,
            predictions=features,
            loss=tf.reduce_mean(values),
            train_op=train_op,
            eval_metric_ops={"mean": tf.compat.v1.metrics.mean(values)},
            training_hooks=[Hook()],
        )

    def id_batches(self):
        return [step["id"].tolist() for step in self.seen]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def fresh_environment(**extra):
    """What a user's new process has: none of what `load_estimator` has set in this one."""
    ours = ("TF_USE_LEGACY_KERAS", "TF_TPU_GRACEFUL_SHUTDOWN_MODE")
    return {k: v for k, v in os.environ.items() if k not in ours} | {
        "PYTHONPATH": str(ROOT),
        **extra,
    }


def run(*command, cwd=None, check=True, **extra):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=fresh_environment(**extra),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_forked(*command, cwd=None, **extra):
    """The same for a command that begins with Python, without the seconds that imports take."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = (pathlib.Path(folder, name) for name in ("out", "err"))
        process = Fork(list(map(str, command)), extra, out, err, cwd)
        status = process.wait(600)
        process.kill()
        result = subprocess.CompletedProcess(command, status, out.read_text(), err.read_text())
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_python(code, *args, **options):
    return run(sys.executable, "-c", code, *args, **options)


def wait_until(condition, *processes, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        for process in processes:
            assert process.poll() is None or condition(), process.log.read_text()
        assert time.monotonic() < deadline, [process.log.read_text() for process in processes]
        time.sleep(0.02)


def finish(*processes):
    for process in processes:
        wait_until(
            lambda process=process: process.poll() is not None or any(x.poll() for x in processes),
            process,
        )
    assert [process.poll() for process in processes] == [0] * len(processes), "\n".join(
        x.log.read_text() for x in processes
    )


def saved_step(model_dir):
    checkpoint = tf.train.latest_checkpoint(str(model_dir))
    return int(checkpoint.rpartition("-")[2]) if checkpoint else -1


def header(length):
    """The start of a frame that claims this length, with a checksum that is right."""
    data = length.to_bytes(8, "little")
    crc = google_crc32c.value(data)
    return data + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def reading(patterns, **options):
    return ig.FilePatternInputGenerator(patterns, **{"feature_spec": ID_SPEC, **options})


class WithoutPython(ig.FilePatternInputGenerator):
    """Its datasets read as a TPU's hosts and a data service's workers do."""

    def create_dataset(self, *args, **options):
        usual = Job.order.func
        order = property(lambda job: dataclasses.replace(usual(job), is_portable=True))
        with mock.patch.object(Job, "order", order):
            return super().create_dataset(*args, **options)


def portable(patterns, **options):
    return WithoutPython(patterns, **{"feature_spec": ID_SPEC, **options})


def in_ram(path):
    """A copy on a filesystem that only TensorFlow reads."""
    tf.io.gfile.copy(str(path), url := f"ram:/{path}", overwrite=True)
    return url


def trained_on(generator, folder, steps=None, hooks=None, **options):
    """The ids that one more run in this model folder takes."""
    recorder = Recorder()
    input_fn = generator.create_dataset_input_fn("train", **options)
    recorder.estimator(folder).train(input_fn, hooks, steps)
    return [each for batch in recorder.id_batches() for each in batch]


hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],  # Shrinking would take minutes.
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", 10)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")
few = hypothesis.settings(max_examples=max(hypothesis.settings().max_examples // 2, 1))
"""For properties whose every case builds many graphs."""
