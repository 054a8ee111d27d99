"""Keeps a run's best checkpoint in `best/`, and tells when training has stopped getting better.

`best.json` is written after a checkpoint's copy is whole, and before the former best is removed. So
whenever a run is killed, it names a checkpoint that is there.
"""

import contextlib
import dataclasses
import logging
import math
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from input_gen.errors import DataError, unknown
from input_gen.io import filesystems
from input_gen.io.storage import read_document, write_document
from input_gen.lazy import tf
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import read_history
from input_gen.training import checkpoint_files
from input_gen.training.directions import worsening
from input_gen.training.locks import waiting_for

FILE = "best.json"
_FOLDER = "best"
_CANDIDATE = ".candidate"
_FORMAT = ("best checkpoint", 1)
_log = logging.getLogger("input_gen")

Metrics = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Record:
    """The best `step` and its `value`, by what they are compared, and the evaluations since."""

    basis: dict[str, Any]
    step: int | None = None
    value: float | None = None
    evaluated_steps: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judge:
    """Compares the evaluations of one model folder, whichever process or run has made them.

    Attributes:
        higher_is_better: `None` for a ratio that is best at 1.
        measured_on: What else a value depends on: the eval data, and how much of it.
        training_data: The fingerprint of what this run trains on, if it has one.
    """

    model_dir: str
    metric: str
    higher_is_better: bool | None
    patience: int | None
    measured_on: list[Any]
    training_data: str | None

    def require_known_metric(self, names: set[str]) -> None:
        if self.metric not in names:
            raise ValueError(unknown("best_metric", self.metric, names))

    def has_seen(self, step: int) -> bool:
        record = self._current()
        return step in record.evaluated_steps or step < (record.step or 0)

    def note(self, checkpoint: str, metrics: Metrics, evaluate: Callable[[str], Metrics]) -> None:
        """`evaluate` measures the kept checkpoint again, if its value is of another kind."""
        step = int(metrics["global_step"])
        value = self._value_in(metrics)
        with waiting_for(self.model_dir, FILE):
            if step > latest_step(self.model_dir):  # A gate has rejected it meanwhile.
                return
            before = _read(self.model_dir)
            record = self._current()
            if before and before.basis != record.basis and before.step not in (None, step):
                again = self._value_in(evaluate(_kept(self.model_dir, before.step)))
                record = self._with(record, before.step, again)
            record = self._with(record, step, value)
            is_new = record.step == step and not (before and before.step == step)
            if is_new:
                checkpoint_files.copy_into(
                    checkpoint, *posixpath.split(_kept(self.model_dir, step))
                )
            write_document(_path(self.model_dir), *_FORMAT, dataclasses.asdict(record))
            if is_new:
                _keep_only(_kept(self.model_dir, step))

    def is_out_of_patience(self) -> bool:
        if self.patience is None:
            return False
        record = self._current()
        since = max(record.step or 0, self._data_began())
        return sum(step > since for step in record.evaluated_steps) >= self.patience

    def report(self) -> None:
        record = self._current()
        if record.step is not None:
            _log.info(
                "The best %s is %.6g, at step %s.", self.metric, record.value, f"{record.step:,}"
            )

    @contextlib.contextmanager
    def candidate(self, checkpoint: str) -> Iterator[str]:
        """A copy, which stays while a trainer replaces the original with newer ones."""
        folder = posixpath.join(self.model_dir, _FOLDER, _CANDIDATE)
        try:
            yield checkpoint_files.copy_into(checkpoint, folder)
        finally:
            filesystems.remove(folder)

    def _current(self) -> _Record:
        """The stored record, or an empty one if that compares by something else."""
        basis = {
            "metric": self.metric,
            "higher_is_better": self.higher_is_better,
            "measured_on": self.measured_on,
        }
        record = _read(self.model_dir)
        if record and record.basis == basis:
            return record
        return _Record(basis=basis)

    def _with(self, record: _Record, step: int, value: float) -> _Record:
        if math.isfinite(value) and (record.value is None or self._beats(value, record.value)):
            record = dataclasses.replace(record, step=step, value=value)
        steps = sorted(x for x in {*record.evaluated_steps, step} if x >= (record.step or 0))
        return dataclasses.replace(record, evaluated_steps=steps)

    def _beats(self, value: float, other: float) -> bool:
        return worsening(other, value, self.higher_is_better) < 0

    def _value_in(self, metrics: Metrics) -> float:
        self.require_known_metric(set(metrics))
        value = metrics[self.metric]
        if isinstance(value, list):
            raise ValueError(f"best_metric must be one number, but {self.metric!r} is a list.")
        return float(value)

    def _data_began(self) -> float:
        """The step since which the folder has trained on this data alone."""
        began = math.inf
        for period in reversed(read_history(self.model_dir)):
            if period.content != self.training_data:
                break
            began = period.step
        return began


def best_checkpoint(model_dir: str) -> str:
    record = _read(model_dir)
    if not record or record.step is None:
        raise FileNotFoundError(
            f"{model_dir} has kept no best checkpoint. Train with train_eval.best_metric set."
        )
    return _kept(model_dir, record.step)


def files_in(model_dir: str) -> list[str]:
    """The paths within a model folder that may hold its best checkpoint."""
    folder = posixpath.join(model_dir, _FOLDER)
    names = filesystems.names_in(folder) if filesystems.is_folder(folder) else []
    return [FILE, *(f"{_FOLDER}/{name}" for name in names if not name.startswith("."))]


def _path(model_dir: str) -> str:
    return posixpath.join(model_dir, FILE)


def _kept(model_dir: str, step: int | None) -> str:
    return posixpath.join(model_dir, _FOLDER, f"model.ckpt-{step}")


def _read(model_dir: str) -> _Record | None:
    if not tf.io.gfile.exists(path := _path(model_dir)):
        return None
    document = read_document(path, *_FORMAT)
    try:
        return _Record(**{x.name: document[x.name] for x in dataclasses.fields(_Record)})
    except KeyError as error:
        raise DataError(f"{path} lacks {error}. Restore it, or delete it to start anew.") from None


def _keep_only(checkpoint: str) -> None:
    """Also makes it the folder's latest, which is what `warm_start_from` looks for."""
    folder, name = posixpath.split(checkpoint)
    checkpoint_files.name_as_latest(checkpoint)
    for each in tf.io.gfile.listdir(folder):
        if each.startswith("model.ckpt-") and not each.startswith(f"{name}."):
            tf.io.gfile.remove(posixpath.join(folder, each))
