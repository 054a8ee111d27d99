"""`rewind`: takes a model folder back to before its last periods of training."""

import itertools

from input_gen.errors import counted, whole_number
from input_gen.io import filesystems
from input_gen.io.storage import PathLike, as_path
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training.locks import only_trainer_of
from input_gen.training.periods import states
from input_gen.training.periods.periods import Periods
from input_gen.training.run_folder import require_plain_name
from input_gen.training.snapshots import end_unfinished_runs


def rewind(model_dir: PathLike, periods: int = 1) -> int:
    """Takes a model folder back to before its last periods of training.

    A period is the training on one set of data. The folder's weights, contract, config and metrics
    are then as they were, so corrected data replaces that period's. The state that it leaves is
    kept in the subfolder `set_aside`. If a rewind was killed, the next one only finishes it.

    Args:
        model_dir: The model folder.
        periods: How many periods to undo. One that a `Gate` has rejected does not count.

    Returns:
        The global step that the folder is then at.

    Raises:
        ValueError: If the folder keeps no state from that far back. It is then unchanged.
    """
    count = whole_number("periods", periods, least=1)
    folder = require_plain_name(as_path(model_dir))
    if not filesystems.is_folder(folder):
        raise FileNotFoundError(f"There is no model folder {folder!r}.")
    with only_trainer_of(folder):
        kept = Periods(folder)
        pending = kept.pending()
        kept.finish_going_back()
        if pending and pending.is_a_rewind:
            return pending.step
        steps = _steps_within_reach(kept)
        if count > len(steps):
            raise ValueError(
                f"{folder} can go back by {counted(len(steps), 'period')}, and not by {count}. It "
                "keeps its state before as many as train_eval.keep_periods says, and none before "
                "its first. To go further back, train in a new folder."
            )
        end_unfinished_runs(folder)
        kept.go_back(steps[count - 1], is_a_rewind=True)
        return steps[count - 1]


def _steps_within_reach(kept: Periods) -> list[int]:
    """The latest first."""
    now = latest_step(kept.model_dir)
    steps = [step for step in reversed(kept.beginnings()) if 0 < step < now]
    return list(itertools.takewhile(lambda step: states.is_whole(kept.copy_at(step)), steps))
