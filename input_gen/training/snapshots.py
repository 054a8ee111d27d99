"""Pins the versions of the Delta and Iceberg tables that a run reads, in `snapshots.json`.

The first task of a run writes the versions down, and the chief marks them once the run has ended.
So all hosts read the same rows, and so does the restart of a run that was killed.
"""

import contextlib
import dataclasses
import logging
import posixpath
import time
from collections.abc import Callable, Iterator
from typing import Any

from input_gen.binding import binding_of, transform_options
from input_gen.errors import DataError, GateError
from input_gen.formats.tables.generator import TableInputGenerator
from input_gen.formats.tables.logged import Pin
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.io.storage import read_document, write_document
from input_gen.lazy import tf
from input_gen.opening import with_pins
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training.estimator import load_estimator
from input_gen.training.locks import waiting_for

SNAPSHOTS = "snapshots.json"
_FORMAT = ("snapshots", 2)
_SECONDS_FOR_ALL_TO_START = 1800

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Record:
    """The latest run on some partitions of a table, and the step and time at which it began.

    Attributes:
        name, files: As in `Pin`. Version 1 has no `files`.
    """

    version: int
    name: str
    files: str | None = None
    step: int
    time: float
    has_ended: bool = False

    def as_pin(self, *, is_given: bool = False) -> Pin:
        return Pin(self.version, self.name, is_given, self.files)


def pinned_now(source: Any, *, like: Any) -> Any:
    """An input that keeps to the versions of another, or else to those which are the latest now."""
    others = {key: x for table in _tables_in(like) for key, x in binding_of(table).pins.items()}

    def pin(snapshots: Any, given: Any) -> Pin:
        other = others.get(snapshots.key)
        if other and not other.is_given and given is None:
            return Pin(other.version, None, False)
        return snapshots.as_given(given)

    return _with_pins(source, pin)


@contextlib.contextmanager
def pinned_for_a_run(source: Any, model_dir: str, *, is_chief: bool) -> Iterator[Any]:
    """The training input. A run that its data stops has ended too, as a commit may mend that."""
    keys: dict[str, _Record | None] = {}

    def pin(snapshots: Any, given: Any) -> Pin:
        filesystems.make_folder(model_dir)
        with waiting_for(model_dir, SNAPSHOTS):
            records = _read(model_dir)
            keys[snapshots.key] = records.get(snapshots.key)
            step = latest_step(model_dir)
            found, is_resumed = _chosen(records, step, snapshots, given)
            if is_resumed:
                return _resumed(snapshots, found, snapshots.version_of(given))
            record = _Record(
                version=found.version,
                name=str(found.name),
                files=found.files,
                step=step,
                time=time.time(),
            )
            _write(model_dir, records | {snapshots.key: record})
            return found

    has_ended = False
    first_step = latest_step(model_dir)
    try:
        yield _with_pins(source, pin)
        has_ended = True
    except Exception as error:
        has_ended = _may_be_the_datas_fault(error)
        raise
    finally:
        if keys and is_chief:
            _settle(model_dir, keys, has_ended, has_trained=latest_step(model_dir) > first_step)


def as_a_run_would_pin(source: Any, model_dir: str) -> Any:
    """The training input as `pinned_for_a_run` would give it. This writes nothing."""

    def pin(snapshots: Any, given: Any) -> Pin:
        return _chosen(_read(model_dir), latest_step(model_dir), snapshots, given)[0]

    return _with_pins(source, pin)


def end_unfinished_runs(model_dir: str) -> None:
    """The next run then reads the latest versions."""
    with waiting_for(model_dir, SNAPSHOTS):
        records = _read(model_dir).items()
        _write(model_dir, {key: dataclasses.replace(x, has_ended=True) for key, x in records})


def _chosen(records: dict[str, _Record], step: int, snapshots: Any, given: Any) -> tuple[Pin, bool]:
    """The version to read, and whether it is that of an unfinished run."""
    last = records.get(snapshots.key)
    version = snapshots.version_of(given)
    is_given = given is not None
    if last and not snapshots.still_has(last.as_pin()):  # The table was written anew.
        last = None
    if last and _goes_on(last, step) and (not is_given or version == last.version):
        return last.as_pin(is_given=is_given), True
    # Version 1 named a table's rows in another way, and the table may have moved since.
    others = (x.as_pin() for k, x in records.items() if not x.files and snapshots.is_like(k))
    earlier = last.as_pin() if last else next(filter(snapshots.still_has, others), None)
    return snapshots.pin(version, earlier, is_given=is_given), False


def _may_be_the_datas_fault(error: Exception) -> bool:
    """A check in the graph that fails, as of an id's range, raises `InvalidArgumentError`."""
    from input_gen.training.safeguards import NotFinite

    nan_loss = (
        load_estimator().NanLossDuringTrainingError,
        tf.compat.v1.train.NanLossDuringTrainingError,
    )
    kinds = (DataError, GateError, NotFinite, tf.errors.InvalidArgumentError, *nan_loss)
    return isinstance(error, kinds)


def _goes_on(last: _Record, step: int) -> bool:
    """One that has trained nothing holds only while the other tasks of its run may be starting."""
    is_recent = time.time() < last.time + _SECONDS_FOR_ALL_TO_START
    return not last.has_ended and (step > last.step or is_recent)


def _resumed(snapshots: Any, pin: Pin, latest: int) -> Pin:
    if pin.version != latest:
        _log.info(
            "An unfinished run has pinned version %d of %s, so this one finishes that. Version %d "
            "is left to the next run.",
            *(pin.version, snapshots.log.root, latest),
        )
    return pin


def _settle(
    model_dir: str, before: dict[str, _Record | None], has_ended: bool, *, has_trained: bool
) -> None:
    with waiting_for(model_dir, SNAPSHOTS):
        records = _read(model_dir)
        for key, earlier in before.items():
            own = records.pop(key, None)
            is_known = own and earlier and own.name == earlier.name
            kept = own if has_trained or is_known else earlier
            if kept:
                records[key] = dataclasses.replace(kept, has_ended=has_ended or kept.has_ended)
        _write(model_dir, records)


def _with_pins(source: Any, pin: Callable[[Any, Any], Pin]) -> Any:
    if isinstance(source, InputGenerator):
        return with_pins(source, pin)
    return source


def _tables_in(source: Any) -> Iterator[TableInputGenerator]:
    if isinstance(source, TableInputGenerator):
        yield source
    if isinstance(source, InputGenerator):
        side_tables = (join.table for join in transform_options(source).joins.values())
        for each in (*source.member_generators().values(), *side_tables):
            yield from _tables_in(each)


def _read(model_dir: str) -> dict[str, _Record]:
    try:
        tables = read_document(path := posixpath.join(model_dir, SNAPSHOTS), *_FORMAT)["tables"]
        return {key: _Record(**each) for key, each in tables.items()}
    except FileNotFoundError:
        return {}
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is damaged ({error!r}). Delete it to read the latest versions."
        ) from None


def _write(model_dir: str, records: dict[str, _Record]) -> None:
    path = posixpath.join(model_dir, SNAPSHOTS)
    if records:
        write_document(path, *_FORMAT, {"tables": {k: vars(x) for k, x in records.items()}})
    else:
        filesystems.remove(path)
