"""Copies a model folder's *state*: its latest checkpoint, its best one, and what describes them.

A copy is laid out as a model folder is, so whatever reads those can read it.
"""

import posixpath
import re
from collections.abc import Collection

from input_gen.io import filesystems
from input_gen.io.storage import link_or_copy, read_document, replacing, write_document
from input_gen.lazy import tf
from input_gen.tf.resuming.history import INPUT_ORDER
from input_gen.training import best, checkpoint_files, run_folder, saved_config
from input_gen.training.contract.contract import CONTRACT
from input_gen.training.locks import waiting_for

DESCRIBING = (
    *(saved_config.CONFIG, saved_config.OPERATIVE_CONFIG, saved_config.NOTES),
    *(run_folder.ANALYSIS, run_folder.POSITIVE_LABELS, run_folder.TABLE_MODEL),
    *(run_folder.INPUT_SPECS, run_folder.HOLDOUT, INPUT_ORDER, CONTRACT),
)
"""The files that must agree with the latest checkpoint."""

_STATE = "state.json"
_FORMAT = ("folder state", 1)
_FILES = (*DESCRIBING, run_folder.METRICS)
_OF_A_CHECKPOINT = re.compile(r".*-(\d+)\.(index|meta|data-\d+-of-\d+)")


def is_whole(copy: str) -> bool:
    return filesystems.exists(posixpath.join(copy, _STATE))


def save(model_dir: str, copy: str, checkpoint: str | None, own_files: Collection[str]) -> None:
    """`own_files` are those that the model keeps. The last file written says that it is whole."""
    discard(copy)
    names = sorted({*_FILES, *own_files})
    with waiting_for(model_dir, best.FILE):
        _mirror(model_dir, copy, names)
    if checkpoint:
        checkpoint_files.name_as_latest(checkpoint_files.copy_into(checkpoint, copy))
    write_document(posixpath.join(copy, _STATE), *_FORMAT, {"files": names})


def restore(copy: str, model_dir: str, step: int) -> None:
    """Puts the copy of this step in the folder's place. It can be repeated after a kill."""
    names = read_document(posixpath.join(copy, _STATE), *_FORMAT)["files"]
    checkpoint = tf.train.latest_checkpoint(copy)
    earlier = []
    later = []
    for name in sorted(filesystems.names_in(model_dir)):
        match = _OF_A_CHECKPOINT.fullmatch(name)
        if match and (int(match[1]) > step or not checkpoint):
            later.append(name)
        elif match and int(match[1]) < step and match[2] == "index":
            earlier.append((int(match[1]), name.removesuffix(".index")))
    if checkpoint:
        latest = checkpoint_files.copy_into(checkpoint, model_dir)
        checkpoint_files.name_as_latest(latest, _listed(model_dir, sorted(earlier)))
    else:
        filesystems.remove(posixpath.join(model_dir, checkpoint_files.LATEST))
    for name in later:
        filesystems.remove(posixpath.join(model_dir, name))
    with waiting_for(model_dir, best.FILE):
        _mirror(copy, model_dir, names)


def discard(copy: str) -> None:
    filesystems.remove(posixpath.join(copy, _STATE))
    filesystems.remove(copy)


def _listed(model_dir: str, checkpoints: list[tuple[int, str]]) -> list[str]:
    """A saver deletes those that are listed in their turn. The others are meant to stay."""
    state = tf.train.get_checkpoint_state(model_dir)
    listed = set(map(posixpath.basename, getattr(state, "all_model_checkpoint_paths", ())))
    return [name for _, name in checkpoints if name in listed]


def _mirror(source: str, target: str, names: Collection[str]) -> None:
    large = {run_folder.GATE_ROWS, *best.files_in(source), *best.files_in(target)}
    for name in sorted({*names, *large}):
        path = posixpath.join(source, name)
        if not filesystems.exists(path):
            filesystems.remove(posixpath.join(target, name))
        elif name in large:
            link_or_copy(path, posixpath.join(target, name))
        else:  # A model or a user may write into such a file, which a link would share.
            with replacing(posixpath.join(target, name)) as file:
                file.write(filesystems.read_whole(path))
