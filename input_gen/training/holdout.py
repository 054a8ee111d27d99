"""Evaluates on a share of the training data, where a run has no eval input.

`holdout.json` records the rule that divides a folder's rows.
"""

import logging
import numbers
import posixpath
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from input_gen.binding import transform_options, with_transforms
from input_gen.engine.job import Opened
from input_gen.engine.known_data import name_of
from input_gen.engine.rows import Rows, in_pieces
from input_gen.engine.source import ReadOptions, Source
from input_gen.engine.steps.runner import Runner
from input_gen.errors import DataError, NothingLeft
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.io.storage import read_document, write_document
from input_gen.lazy import eagerly
from input_gen.modes import EVAL, TRAIN
from input_gen.opening import open_input
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import read_history
from input_gen.training import inputs
from input_gen.training.contract.sample import as_stored, members_of
from input_gen.training.run_folder import HOLDOUT
from input_gen.transforms.holdout import SomeValues, value_hashes

_FORMAT = ("holdout", 1)
_BY_VALUES = "by values"
_UNLESS_COMMON = "by values, unless they are common"
_FEW_COPIES = 8
_MANY_COPIES = 20
_SKEWING_SHARE = 1 / 400
_MOST_COMMON_ROWS = 2**16
_MOST_COUNTED = 2**20
_MOST_ROWS_IF_ENDLESS = 100_000
_log = logging.getLogger("input_gen")


def held_out(
    source: Any, share: float, model: inputs.AnyModel, model_dir: str | None
) -> InputGenerator:
    return _divided(source, share, model, model_dir, writes=False)[1]


def with_holdout(
    source: Any, share: float, model: inputs.AnyModel, model_dir: str, *, writes: bool
) -> tuple[InputGenerator, dict[str, Any]]:
    """The training input without those rows, and the eval inputs by name."""
    rest, held = _divided(source, share, model, model_dir, writes=writes)

    def opened(own: InputGenerator, mode: str) -> Opened:
        return open_input(_bound(own, model), mode)

    if opened(source, TRAIN).source.identity() != opened(source, EVAL).source.identity():
        raise ValueError("This generator has other data for evaluation. Pass it as eval_input too.")
    try:
        opened(held, EVAL).checked(), opened(rest, TRAIN).checked()
    except NothingLeft:
        _log.warning("Too few rows differ to hold any out, so nothing is evaluated.")
        return source, {}
    _log.info("There is no eval input, so %.3g%% of the rows are held out for that.", 100 * share)
    return rest, {"eval": held}


def _divided(
    source: Any, share: float, model: inputs.AnyModel, model_dir: str | None, *, writes: bool
) -> tuple[InputGenerator, InputGenerator]:
    if not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
        raise ValueError(f"holdout must be a share between 0 and 1, such as 0.1, not {share!r}.")
    if not isinstance(source, InputGenerator):
        raise ValueError("holdout needs a generator as train_input. Give an eval_input instead.")
    record = _record_of(model_dir)
    if record["rule"] == _UNLESS_COMMON:
        stored = open_input(as_stored(_bound(source, model)), TRAIN).source
        data = [model_dir and name_of(stored, model_dir), sorted(stored.schema.specs)]
        if record["data"] != data:
            record |= {"data": data, "common": _common_rows(members_of(stored))}
    if writes and model_dir:
        write_document(posixpath.join(model_dir, HOLDOUT), *_FORMAT, record)

    def part(start: float, stop: float) -> InputGenerator:
        options = transform_options(source)
        if options.groups:  # Those are held out whole.
            group = options.groups[-1]
            return with_transforms(source, options.replacing(group, group, SomeValues(start, stop)))
        return with_transforms(
            source, options.with_first(SomeValues(start, stop, record["common"]))
        )

    return part(share, 1), part(0, share)


def _record_of(model_dir: str | None) -> dict[str, Any]:
    if not (model_dir and latest_step(model_dir)):
        return {"rule": _UNLESS_COMMON, "data": None, "common": []}
    if filesystems.exists(path := posixpath.join(model_dir, HOLDOUT)):
        found = read_document(path, *_FORMAT)
        if not found.keys() >= {"rule", "data", "common"}:
            raise DataError(f"{path} is damaged. Restore it from a copy.")
        return {key: found[key] for key in ("rule", "data", "common")}
    # A folder of release 0.3 has no such file, and must not be evaluated on rows that it has seen.
    chains = (str(each.order.get("chain of transforms")) for each in read_history(model_dir))
    has_held_out = any(SomeValues.__name__ in chain for chain in chains)
    return {"rule": _BY_VALUES if has_held_out else _UNLESS_COMMON, "data": None, "common": []}


def _common_rows(sources: list[Source]) -> list[int]:
    """The hashes of the rows that would skew the split, and never be learnt if held out whole."""
    hashes = np.zeros(0, np.int64)
    counts: np.ndarray = np.zeros(0)
    rows = 0
    with eagerly():
        for block in (block for source in sources for block in _hashes_of(source)):
            rows += len(block)
            hashes, places = np.unique(np.concatenate([hashes, block]), return_inverse=True)
            counts = np.bincount(places, np.concatenate([counts, np.ones(len(block))]))
            if len(counts) > _MOST_COUNTED:  # As Misra and Gries do. No common row is lost so.
                counts = counts - np.median(counts)
                hashes = hashes[counts > 0]
                counts = counts[counts > 0]
    most = np.clip(rows * _SKEWING_SHARE, _FEW_COPIES, _MANY_COPIES)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_COMMON_ROWS]
    return sorted(hashes[commonest[counts[commonest] > most]].tolist())


def _hashes_of(source: Source) -> Iterator[np.ndarray]:
    runner = Runner(source)
    hashed = runner.compiled(value_hashes(runner.examples[-1]))

    def of_piece(rows: Rows) -> np.ndarray:
        try:
            return np.asarray(hashed(runner.fetched(rows)))
        except DataError:  # Training reports a bad row, unless a transform drops it first.
            return np.zeros(0, np.int64)

    def of_block(rows: Rows) -> list[np.ndarray]:
        return list(map(of_piece, in_pieces(rows, runner.piece_rows)))

    waiting: list[np.ndarray] = [np.zeros(0, np.int64)]
    for block in source.scan(ReadOptions(source.block_rows), of_block):
        waiting += block
        count = sum(map(len, waiting))
        if runner.may_be_endless and count >= _MOST_ROWS_IF_ENDLESS:
            break
        if count >= _MOST_COUNTED:
            yield np.concatenate(waiting)
            waiting = [np.zeros(0, np.int64)]
    yield np.concatenate(waiting)


def _bound(source: InputGenerator, model: inputs.AnyModel) -> InputGenerator:
    return cast(InputGenerator, inputs.bind(source, model, "train_input"))
