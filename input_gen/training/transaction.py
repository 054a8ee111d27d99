"""Keeps a model folder as it was until a run has a new checkpoint to show.

A run with a mistake in its config or in its data would otherwise leave the files that describe the
folder at odds with its checkpoints, and `predict` would fail too.
"""

import contextlib
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from input_gen.engine.known_data import KNOWN_DATA, finish_digests
from input_gen.io import filesystems
from input_gen.io.drafts import Drafts
from input_gen.io.storage import remove_leftovers, write_text
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training.checkpoint_files import LATEST
from input_gen.training.contract.contract import CONTRACT
from input_gen.training.periods.states import DESCRIBING
from input_gen.training.safeguards import savers

_DESCRIBING = (*DESCRIBING, KNOWN_DATA)
_GRAPH = "graph.pbtxt"
_EVENTS = "events.out.tfevents."
_STEP_0 = "model.ckpt-0."
_LEFT_BY_TENSORFLOW = re.compile(
    r"model\.ckpt-\d+_temp\w*|(checkpoint|graph\.pbtxt|model\.ckpt-.*)\.(tmp[0-9a-f]+|tempstate\d+)"
)
_SECONDS_BETWEEN_LOOKS = 5


class Transaction:
    """The chief's changes to one folder."""

    def __init__(self, model_dir: str) -> None:
        self._folder = model_dir
        self.is_committed = False
        self._drafts = Drafts(list(map(self._path, _DESCRIBING)), write_text)
        self._first: list[Callable[[], None]] = []
        self._later: list[Callable[[], None]] = []

    @contextlib.contextmanager
    def begun(self) -> Iterator[None]:
        """Its process must be the folder's only trainer."""
        self._tidy()
        before = self._names()
        is_new = tf.train.latest_checkpoint(self._folder) is None
        # The run needs an events file of its own, and those are named by the second.
        tf.compat.v1.summary.FileWriterCache.clear()
        while any(name.startswith(f"{_EVENTS}{int(time.time())}.") for name in before):
            time.sleep(0.05)
        at_risk = before & {_GRAPH, *(_DESCRIBING if is_new else ())}
        texts = {name: filesystems.read_whole(self._path(name)) for name in at_risk}
        # A run that has nothing left to train may still have learnt this much.
        facts = [KNOWN_DATA, *([CONTRACT] if CONTRACT not in before else [])]
        with self._drafts.held():
            try:
                yield
                self._drafts.commit(only=list(map(self._path, facts)))
            except BaseException:
                if not self.is_committed or (is_new and not latest_step(self._folder)):
                    finish_digests(self._folder)
                    self._undo(before, texts)
                raise
            finally:
                finish_digests(self._folder)

    def before_commit(self, write: Callable[[], None]) -> None:
        self._first.append(write)

    def on_commit(self, write: Callable[[], None]) -> None:
        self._later.append(write)

    def commit(self) -> None:
        if not self.is_committed:
            for write in self._first:
                write()
            self.is_committed = True
            self._drafts.commit()
            for write in self._later:
                write()

    def _tidy(self) -> None:
        """Removes what a kill during a write has left."""
        if filesystems.is_local(self._folder):
            remove_leftovers(self._folder)
            remove_leftovers(self._path("best"))
        for name in filter(_LEFT_BY_TENSORFLOW.fullmatch, self._names()):
            filesystems.remove(self._path(name))

    def _undo(self, before: set[str], texts: dict[str, bytes]) -> None:
        """An Estimator writes its graph, its events and a new folder's first weights at once."""
        tf.compat.v1.summary.FileWriterCache.clear()
        with contextlib.suppress(OSError, tf.errors.OpError):
            for name in self._names() - before:
                if name.startswith((_EVENTS, _STEP_0)) or name in (*_DESCRIBING, _GRAPH, LATEST):
                    filesystems.remove(self._path(name))
            for name, text in texts.items():
                if filesystems.read_whole(self._path(name)) != text:
                    write_text(self._path(name), text.decode())

    def _names(self) -> set[str]:
        return set(
            filesystems.names_in(self._folder) if filesystems.is_folder(self._folder) else ()
        )

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)


class CommitAtCheckpoint(tf.compat.v1.train.SessionRunHook):
    """Commits just before the first new checkpoint is saved, so that none lacks its description.

    An Estimator also saves again the checkpoint that it has restored. That is left out. Every
    trainer has this hook, as synchronous workers save together.
    """

    def __init__(self, model_dir: str, commit: Callable[[], None]) -> None:
        self._folder = model_dir
        self._commit = commit

    def begin(self) -> None:
        self._start = latest_step(self._folder)
        self._looked = time.monotonic()
        self._is_restored = tf.train.latest_checkpoint(self._folder) is not None
        for saver in savers():
            saver.save = self._committing(saver.save)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        """A hook of the model's may save with a saver that no collection lists."""
        if time.monotonic() > self._looked + _SECONDS_BETWEEN_LOOKS:
            self._looked = time.monotonic()
            if latest_step(self._folder) > self._start:
                self._commit()
                self._looked = float("inf")

    def _committing(self, save: Callable[..., Any]) -> Callable[..., Any]:
        def committing(session: Any, *args: Any, **options: Any) -> Any:
            step = options.get("global_step")
            if self._is_restored and not tf.is_tensor(step) and step == self._start:
                return None
            self._commit()
            return save(session, *args, **options)

        return committing
