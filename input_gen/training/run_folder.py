"""The files that a run leaves beside its checkpoints."""

import json
import math
import posixpath
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from input_gen.errors import did_you_mean
from input_gen.io.storage import PathLike, as_path, read_text, write_text
from input_gen.io.stores.connections import is_known_to_tensorflow
from input_gen.lazy import tf
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.tf.resuming.history import read_history
from input_gen.training.best import best_checkpoint
from input_gen.training.metrics import AVERAGE_LOSS

METRICS = "metrics.json"
INPUT_SPECS = "input_specs.json"
ANALYSIS = "analysis.json"
POSITIVE_LABELS = "positive_labels.json"
TABLE_MODEL = "table_model.json"
HOLDOUT = "holdout.json"
GATE_ROWS = "gate_rows.arrow"


def require_plain_name(folder: str) -> str:
    if not is_known_to_tensorflow(folder):
        raise ValueError(
            f"TensorFlow cannot keep checkpoints or exports in {folder!r}, as it has no filesystem "
            "for that scheme. Use a local or a mounted folder, or gs://, and copy it afterwards."
        )
    if re.search(r"\[.+\]|\\", folder):
        raise ValueError(
            f"TensorFlow looks for checkpoints by pattern, so it finds none in {folder!r}. Use a "
            "folder without square brackets or backslashes in its path."
        )
    return folder


def require_checkpoint(model_dir: str, which: PathLike = "latest") -> str:
    """`which` may also be `"best"`, a checkpoint, one of its files, or another folder."""
    require_plain_name(model_dir)
    if which == "best":
        return best_checkpoint(model_dir)
    path = model_dir if which == "latest" else require_plain_name(as_path(which))
    if which == "latest" or tf.io.gfile.isdir(path):
        checkpoint = tf.train.latest_checkpoint(path)
        if not checkpoint:
            raise FileNotFoundError(f"There is no checkpoint in {path}. Train first.")
        return str(checkpoint)
    checkpoint = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    if not tf.io.gfile.exists(f"{checkpoint}.index"):
        raise FileNotFoundError(
            f"There is no checkpoint {path!r}.{did_you_mean(path.lower(), ('latest', 'best'))} "
            f"Give 'latest', 'best', or a path such as {model_dir}/model.ckpt-1000."
        )
    return checkpoint


def had_preprocess_fn(model_dir: str) -> bool:
    """Whether the generator had one that the latest checkpoint was last trained on."""
    step = latest_step(model_dir)
    trained = [period for period in read_history(model_dir) if period.step < step]
    return bool(trained) and trained[-1].has_preprocess_fn


def as_plain(results: Mapping[str, Any]) -> dict[str, Any]:
    """An evaluation's results as JSON values, with the loss that counts each example once."""
    plain = {k: np.asarray(v).tolist() for k, v in results.items() if not isinstance(v, bytes)}
    plain["loss"] = plain.pop(AVERAGE_LOSS, plain["loss"])
    return dict(sorted(plain.items()))


def to_json(value: Any, **options: Any) -> str:
    """Strict JSON, in which NaN and infinity are null."""

    def finite(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: finite(child) for key, child in item.items()}
        if isinstance(item, list | tuple):
            return [finite(child) for child in item]
        if isinstance(item, bytes):
            return item.decode(errors="backslashreplace")
        if isinstance(item, complex):
            return finite([item.real, item.imag])
        if isinstance(item, float) and not math.isfinite(item):
            return None
        return item

    return json.dumps(finite(value), **options)


def save_metrics(model_dir: str, results: Mapping[str, Any]) -> None:
    write_text(posixpath.join(model_dir, METRICS), to_json(results, indent=1) + "\n")


def saved_metrics(model_dir: str) -> Any:
    path = posixpath.join(model_dir, METRICS)
    if tf.io.gfile.exists(path):
        return json.loads(read_text(path))
    return None
