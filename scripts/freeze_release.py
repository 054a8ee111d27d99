"""Saves what the installed release offers and writes, for the tests to hold later releases to.

    python -m scripts.freeze_release tests/releases/0.1

Run it once for each release, with that release's code, and commit the folder.
"""

import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from scripts.surface import surface

SPECS: dict[str, Any] = {
    "id": ig.FeatureSpec((), "int64"),
    "point": ig.FeatureSpec((2,), "float64"),
    "image": ig.FeatureSpec((2, 2, 1), "uint8", data_format="png"),
    "text": {"words": ig.FeatureSpec((None,), "string", default=[], pad_value="-")},
    "steps": ig.FeatureSpec((), "float32", is_sequence=True, max_shape=(3,), keep_shape=True),
}
EXAMPLES = [
    {
        "id": n,
        "point": [n / 7, 1 - n / 30],
        "image": np.full((2, 2, 1), n, np.uint8),
        "text": {"words": ["größe"] * (n % 3)},
        "steps": [n / 4] * (1 + n % 3),
    }
    for n in range(30)
]
CONFIG = """
import input_gen_models
train_eval.model = @MLPRegressor()
train_eval.train_input = @FilePatternInputGenerator()
train_eval.eval_input = @FilePatternInputGenerator()
FilePatternInputGenerator.file_patterns = 'records/train-*'
InputGenerator.batch_size = 4
InputGenerator.num_epochs = 2
MLPRegressor.hidden_units = (3,)
Model.feature_spec = {'point': @point/FeatureSpec()}
Model.label_spec = {'id': @id/FeatureSpec()}
Model.learning_rate = 0.1
point/FeatureSpec.shape = (2,)
point/FeatureSpec.dtype = 'float64'
id/FeatureSpec.shape = ()
id/FeatureSpec.dtype = 'int64'
"""
LARGE_RECORDS = 5


def large_file(first_id: int, **options: Any) -> ig.FilePatternInputGenerator:
    """Records whose counts are worth saving.

    Counts and caches are keyed by path and time, and only `ram://` has the same on any machine.
    """
    path = "ram://release/large"
    if tf.io.gfile.exists(path):  # This filesystem would append.
        tf.io.gfile.remove(path)
    with tf.io.TFRecordWriter(path) as writer:
        for number in range(first_id, first_id + LARGE_RECORDS):
            example = tf.train.Example()
            example.features.feature["id"].int64_list.value.append(number)
            example.features.feature["filler"].bytes_list.value.append(bytes(2**20))
            writer.write(example.SerializeToString(deterministic=True))
    return ig.FilePatternInputGenerator(path, feature_spec={"id": SPECS["id"]}, **options)


def _command(*args: str) -> None:
    subprocess.run([sys.executable, "-m", "input_gen_launcher", *args], check=True)


def _freeze() -> None:
    pathlib.Path("surface.json").write_text(json.dumps(surface()).replace("]], ", "]],\n") + "\n")
    ig.write_records(
        EXAMPLES, "records/train", specs=SPECS, examples_per_file=12, class_names={"id": ["a", "b"]}
    )
    ig.save_specs(SPECS, "specs.json")

    with tempfile.NamedTemporaryFile("w", suffix=".gin") as config:
        config.write(CONFIG)
        config.flush()
        train = ("train", f"--gin_file={config.name}")
        _command(*train, "--model_dir=finished")
        _command(*train, "--model_dir=mid_run", "--gin_param=train_eval.max_steps=6")
    _command("export", "--model_dir=finished", "--export_dir=export")
    _command("predict", "--model_dir=finished", "--output=predictions.jsonl")

    os.environ["XDG_CACHE_HOME"] = os.path.abspath("user_cache")
    large_file(0).num_examples("eval")
    large_file(0, cache="cache").create_dataset("eval")

    # Nothing reads these again, and they name the machine.
    for pattern in ("*/events.*", "*/graph.pbtxt", "*/*.meta", "*/model.ckpt-0.*", "*/*.lock"):
        for path in pathlib.Path().glob(pattern):
            path.unlink()
    for path in pathlib.Path().glob("*/eval"):
        shutil.rmtree(path)


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    _freeze()
