"""The files of a checkpoint, and the one that names a folder's latest."""

import json
import posixpath
from collections.abc import Sequence

from input_gen.io.storage import link_or_copy, write_text
from input_gen.lazy import tf

LATEST = "checkpoint"


def copy_into(checkpoint: str, folder: str, name: str | None = None) -> str:
    """Gives the copy's path. It lacks the graph, which restoring does not need."""
    target = posixpath.join(folder, name or posixpath.basename(checkpoint))
    for path in [*tf.io.gfile.glob(f"{checkpoint}.data-*-of-?????"), f"{checkpoint}.index"]:
        link_or_copy(path, f"{target}.{path.rpartition('.')[2]}")
    return target


def name_as_latest(checkpoint: str, earlier: Sequence[str] = ()) -> None:
    """`earlier` are the names of others in its folder, the oldest first."""
    folder, name = posixpath.split(checkpoint)
    lines = [f"model_checkpoint_path: {_quoted(name)}\n"]
    lines += [f"all_model_checkpoint_paths: {_quoted(each)}\n" for each in (*earlier, name)]
    write_text(posixpath.join(folder, LATEST), "".join(lines))


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
