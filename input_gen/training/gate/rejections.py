"""`rejected/`: for each period that a gate has refused, its verdict, and at first its weights."""

import dataclasses
import posixpath
import time

from input_gen.io import filesystems
from input_gen.io.storage import read_document, write_document
from input_gen.training.periods import states
from input_gen.training.periods.periods import Periods

_FOLDER = "rejected"
_VERDICT = "verdict.json"
_WEIGHTS = "model"
_FORMAT = ("verdict", 1)


@dataclasses.dataclass(frozen=True)
class Rejections:
    """Each is known by a digest of all that was tried."""

    periods: Periods

    def trials(self) -> set[str]:
        folder = posixpath.join(self.periods.model_dir, _FOLDER)
        if not filesystems.is_folder(folder):
            return set()
        return {x for x in filesystems.names_in(folder) if filesystems.exists(self._verdict(x))}

    def folder_of(self, trial: str) -> str:
        return posixpath.join(self.periods.model_dir, _FOLDER, trial)

    def weights_of(self, trial: str) -> str:
        return posixpath.join(self.folder_of(trial), _WEIGHTS)

    def reason_for(self, trial: str) -> str:
        return str(read_document(self._verdict(trial), *_FORMAT)["reason"])

    def add(self, trial: str, reason: str, most_weights: int) -> None:
        """Keeps the folder's present state. Only the latest rejections keep theirs."""
        self.periods.save_state(self.weights_of(trial))
        write_document(self._verdict(trial), *_FORMAT, {"reason": reason, "time": time.time()})
        others = sorted(self.trials() - {trial}, key=self._time_of, reverse=True)
        for other in others[max(most_weights - 1, 0) :]:
            states.discard(self.weights_of(other))

    def _time_of(self, trial: str) -> float:
        return float(read_document(self._verdict(trial), *_FORMAT)["time"])

    def _verdict(self, trial: str) -> str:
        return posixpath.join(self.folder_of(trial), _VERDICT)
