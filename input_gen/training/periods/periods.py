"""`Periods`: the states that a model folder keeps in `periods/`, each under its step.

While `periods/pending.json` is there, the folder's own files are not to be served: they await a
gate's verdict, or are being replaced. That one file is written or removed at once, and so decides
what a kill at any moment leaves.
"""

import dataclasses
import itertools
import logging
import posixpath
import time
from collections.abc import Callable, Collection

from input_gen.errors import DataError
from input_gen.io import filesystems
from input_gen.io.storage import PathLike, as_path, read_document, write_document
from input_gen.lazy import tf
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import read_history
from input_gen.training.periods import states

_FOLDER = "periods"
_PENDING = "pending.json"
_SET_ASIDE = "set_aside"
_FORMAT = ("pending period", 1)
_SECONDS_BETWEEN_LOOKS = 0.5

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pending:
    """Why the state of an earlier `step` stands for the folder.

    Attributes:
        data: The name of the data whose training awaits a verdict, if it has one.
        is_going_back: Whether that state is to replace the folder's own.
        is_a_rewind: Whether the user has asked for that.
    """

    step: int
    data: str | None = None
    is_going_back: bool = False
    is_a_rewind: bool = False


def served_folder(model_dir: PathLike) -> str:
    """Where the weights are that a folder evaluates, predicts and exports with, and their files."""
    model_dir = as_path(model_dir)
    periods = Periods(model_dir)
    pending = periods.pending()
    if pending:
        return periods.copy_at(pending.step)
    return model_dir


@dataclasses.dataclass(frozen=True)
class Periods:
    """Only the folder's trainer may call the methods that change it.

    Attributes:
        own_files: Those that the model keeps in the folder.
    """

    model_dir: str
    own_files: Collection[str] = ()

    def pending(self) -> Pending | None:
        path = self._path(_PENDING)
        try:
            found = read_document(path, *_FORMAT)
            return Pending(**{x.name: found[x.name] for x in dataclasses.fields(Pending)})
        except FileNotFoundError:
            return None
        except KeyError as error:
            raise DataError(f"{path} lacks {error}. Restore it from a copy.") from None

    def copy_at(self, step: int) -> str:
        return self._path(str(step))

    def beginnings(self) -> list[int]:
        """The steps at which training turned to other data. An `input_fn`'s is other each time."""
        history = read_history(self.model_dir)
        steps = [each.step for each in history[:1]]
        for before, period in itertools.pairwise(history):
            if period.content is None or period.content != before.content:
                steps.append(period.step)
        return steps

    def save_state(self, copy: str, checkpoint: str | None = None) -> None:
        """By default with the latest checkpoint."""
        checkpoint = checkpoint or tf.train.latest_checkpoint(self.model_dir)
        states.save(self.model_dir, copy, checkpoint, self.own_files)

    def keep(self, step: int, checkpoint: str | None) -> None:
        # If a run was killed just before its first checkpoint, the folder's files are that run's.
        if not states.is_whole(self.copy_at(step)):
            self.save_state(self.copy_at(step), checkpoint)

    def await_verdict(self, step: int, data: str | None) -> None:
        self._write(Pending(step=step, data=data))

    def accept(self) -> None:
        filesystems.remove(self._path(_PENDING))

    def go_back(self, step: int, *, is_a_rewind: bool = False, sets_aside: bool = True) -> None:
        """Makes a kept state the folder's own."""
        if sets_aside:
            self.save_state(posixpath.join(self.model_dir, _SET_ASIDE))
        self._write(Pending(step=step, is_going_back=True, is_a_rewind=is_a_rewind))
        self.finish_going_back()

    def finish_going_back(self) -> None:
        pending = self.pending()
        if pending and pending.is_going_back:
            states.restore(self.copy_at(pending.step), self.model_dir, pending.step)
            self.accept()
            self._keep_only(lambda step: step < pending.step)

    def make_way_for(self, name_data: Callable[[], str | None], *, is_chief: bool) -> None:
        """Ends what a killed run has left, unless it is this run's to finish. The others wait."""
        if is_chief:
            self.finish_going_back()
        pending = self.pending()
        if pending is None:
            return
        data = name_data()
        while pending and (pending.is_going_back or pending.data != data):
            if is_chief:
                _log.warning(
                    "The last run trained on other data, and ended before its gate's verdict. Its "
                    "weights go to %s/, and training goes on from step %s.",
                    *(_SET_ASIDE, f"{pending.step:,}"),
                )
                self.go_back(pending.step)
            else:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            pending = self.pending()

    def tidy(self, most: int) -> None:
        """Ends a run. It keeps the states before so many periods, and the one that is served."""
        pending = self.pending()
        if pending and pending.step == latest_step(self.model_dir):  # There is nothing to judge.
            self.go_back(pending.step, sets_aside=False)
            pending = None
        wanted = [step for step in reversed(self.beginnings()) if step][:most]
        if pending:
            wanted.append(pending.step)
        self._keep_only(wanted.__contains__)

    def _keep_only(self, is_wanted: Callable[[int], bool]) -> None:
        folder = posixpath.join(self.model_dir, _FOLDER)
        if not filesystems.is_folder(folder):
            return
        for name in filesystems.names_in(folder):
            if name.isdecimal() and not is_wanted(int(name)):
                states.discard(self._path(name))
        if not filesystems.names_in(folder):
            filesystems.remove(folder)

    def _write(self, pending: Pending) -> None:
        write_document(self._path(_PENDING), *_FORMAT, dataclasses.asdict(pending))

    def _path(self, name: str) -> str:
        return posixpath.join(self.model_dir, _FOLDER, name)
