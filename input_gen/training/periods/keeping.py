"""What a run of `train_eval` does for its folder's periods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from input_gen.engine.known_data import name_of
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.lazy import tf
from input_gen.modes import TRAIN
from input_gen.opening import open_input
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import read_history
from input_gen.training import inputs
from input_gen.training.contract.sample import as_stored
from input_gen.training.periods.periods import Periods
from input_gen.training.snapshots import as_a_run_would_pin

if TYPE_CHECKING:
    from input_gen.training.transaction import Transaction


def name_of_data(
    train_input: Any, model: inputs.AnyModel, model_dir: str, *, records: bool
) -> str | None:
    """It needs no contract, as the folder's own may be one that awaits a verdict."""
    if not isinstance(train_input, InputGenerator):
        return None
    bound: Any = inputs.bind(as_a_run_would_pin(train_input, model_dir), model, "train_input")
    return name_of(open_input(as_stored(bound), TRAIN).source, model_dir, records=records)


def keep_the_last_period(
    periods: Periods,
    transaction: Transaction,
    content: str | None,
    most: int,
    is_gated: bool,
    data: str | None,
) -> None:
    """Comes before the first step. A gated run's checkpoints then wait for their verdict.

    Args:
        content: The name that the folder's history has for this run's data.
        data: That from `name_of_data`.
    """
    if periods.pending():  # This run finishes a killed one.
        return
    periods.tidy(most)
    step = latest_step(periods.model_dir)
    checkpoint = tf.train.latest_checkpoint(periods.model_dir)

    def keep() -> None:
        # A saver of the model's own may have replaced it, before the run hears of a new one.
        if not checkpoint or filesystems.exists(f"{checkpoint}.index"):
            periods.keep(step, checkpoint)

    if is_gated:
        keep()
        transaction.before_commit(lambda: periods.await_verdict(step, data))
    elif most and _is_another_period(periods.model_dir, step, content):
        if periods.own_files:  # The model writes those at once, and not with its first checkpoint.
            keep()
        transaction.before_commit(keep)


def _is_another_period(model_dir: str, step: int, data: str | None) -> bool:
    """Whether training on the data of this name would end a period at this step."""
    trained = [each.content for each in read_history(model_dir) if each.step < step]
    return step > 0 and (data is None or trained[-1:] != [data])
