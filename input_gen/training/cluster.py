"""This process's place in the cluster that `TF_CONFIG` describes."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence

from input_gen.errors import unknown
from input_gen.lazy import tf
from input_gen.training.signals import Signals

_JOBS = ("chief", "worker", "ps", "evaluator")
_OLD_CHIEF = "master"  # As SageMaker and AI Platform call it.
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_ANSWER = 2
_SECONDS_TO_SAVE = 20


@dataclasses.dataclass(frozen=True)
class Cluster:
    jobs: Mapping[str, Sequence[str]]
    job: str
    index: int

    @classmethod
    def from_environment(cls) -> Cluster:
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            jobs = dict(config.get("cluster", {}))
            task = config.get("task", {})
            job, index = (task["type"], int(task.get("index", 0))) if jobs else ("chief", 0)
            if _OLD_CHIEF in jobs and "chief" not in jobs:
                jobs["chief"] = jobs.pop(_OLD_CHIEF)
                if job == _OLD_CHIEF:
                    job = "chief"
            cluster = cls(jobs, job, index)
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise ValueError(
                f'TF_CONFIG must be JSON like {{"cluster": {{"worker": ["a:1", "b:1"]}}, "task": '
                f'{{"type": "worker", "index": 0}}}}, but reading it gives {error!r}.'
            ) from None
        for job in {*jobs, cluster.job} - set(_JOBS):
            raise ValueError(f"TF_CONFIG: {unknown('job', job, _JOBS)}")
        if jobs and cluster.job != "evaluator" and cluster.index >= len(jobs.get(cluster.job, ())):
            raise ValueError(f"TF_CONFIG's cluster has no {cluster.job} {cluster.index}.")
        if "ps" in jobs and "chief" not in jobs:
            raise ValueError("TF_CONFIG has parameter servers, so it needs a job 'chief' too.")
        return cluster

    def announced(self) -> contextlib.AbstractContextManager[None]:
        """Within it, TensorFlow finds the jobs under these names."""
        if not self.jobs:
            return contextlib.nullcontext()
        own = {"cluster": self.jobs, "task": {"type": self.job, "index": self.index}}
        return _with_config(json.dumps(json.loads(os.environ["TF_CONFIG"]) | own))

    @property
    def trainers(self) -> list[tuple[str, int]]:
        return [(job, i) for job in ("chief", "worker") for i in range(len(self.jobs.get(job, ())))]

    @property
    def is_chief(self) -> bool:
        return not self.jobs or [(self.job, self.index)] == self.trainers[:1]

    @property
    def has_servers(self) -> bool:
        return "ps" in self.jobs

    @property
    def is_distributed(self) -> bool:
        return self.has_servers or len(self.trainers) > 1

    def start_server(self, config: tf.compat.v1.ConfigProto) -> tf.distribute.Server:
        jobs = {job: list(hosts) for job, hosts in self.jobs.items() if job != "evaluator"}
        return tf.distribute.Server(jobs, self.job, self.index, config=config)

    def report_done(self, server: tf.distribute.Server) -> None:
        """Tells each parameter server that this trainer needs it no more."""
        own = self.trainers.index((self.job, self.index))
        for host in range(len(self.jobs["ps"])):
            # The server may leave as soon as it has the word, before it answers.
            has_left = contextlib.suppress(tf.errors.UnavailableError, tf.errors.AbortedError)
            with _session(server, self.job, self.index, host) as session, has_left:
                session.run(_done_queue(host, own).enqueue(True))

    def serve_until_done(self, server: tf.distribute.Server) -> None:
        """After a signal it serves on for a while, as the chief needs it to save a checkpoint."""

        def wait() -> None:
            with _session(server, self.job, self.index, self.index) as session:
                trainers = range(len(self.trainers))
                session.run([_done_queue(self.index, n).dequeue() for n in trainers])

        waiting = threading.Thread(target=wait, daemon=True)
        with Signals() as signals:
            signals.hold()
            waiting.start()
            while waiting.is_alive() and not signals.received:
                waiting.join(_SECONDS_BETWEEN_LOOKS)
            time.sleep(_SECONDS_TO_SAVE if signals.received else _SECONDS_TO_ANSWER)


def alone() -> contextlib.AbstractContextManager[None]:
    """Hides the cluster, for making an estimator that works in this process only."""
    return _with_config(None)


@contextlib.contextmanager
def _with_config(text: str | None) -> Iterator[None]:
    def put(value: str | None) -> None:
        os.environ.pop("TF_CONFIG", None)
        os.environ.update({} if value is None else {"TF_CONFIG": value})

    before = os.environ.get("TF_CONFIG")
    put(text)
    try:
        yield
    finally:
        put(before)


def _done_queue(host: int, trainer: int) -> tf.queue.FIFOQueue:
    with tf.device(f"/job:ps/task:{host}/device:CPU:0"):
        return tf.queue.FIFOQueue(16, tf.bool, shared_name=f"input_gen_done_{trainer}")


@contextlib.contextmanager
def _session(
    server: tf.distribute.Server, job: str, index: int, host: int
) -> Iterator[tf.compat.v1.Session]:
    # Without the filters, a session would wait for tasks that have already finished.
    config = tf.compat.v1.ConfigProto(
        device_filters=[f"/job:{job}/task:{index}", f"/job:ps/task:{host}"]
    )
    with tf.Graph().as_default():
        yield tf.compat.v1.Session(server.target, config=config)
