"""Saves a run's gin config, so that later commands work with the very values of training.

gin writes only values whose `repr` it can read back, and leaves the rest out without a word.
"""

import contextlib
import logging
import math
import os
import pathlib
import posixpath
import re
import sys
from collections.abc import Iterator
from typing import Any

import gin
import numpy as np

from input_gen import gin_tables
from input_gen.engine.workers.installed import is_installed
from input_gen.errors import listing
from input_gen.io.storage import read_document, write_document, write_text
from input_gen.lazy import tf

CONFIG = "config.gin"
OPERATIVE_CONFIG = "operative_config.gin"

NOTES = "config_notes.json"
_VERSION = 1
_OUR_MODULES = ("input_gen.", "input_gen_models.")
_TABLE_MODEL_OF_0_3 = re.compile(r"@(input_gen_models\.)?table_model\(\)")
_log = logging.getLogger("input_gen")

# Folders of these releases do not list the gin names that input-gen had when it wrote them.
_NAMES_OF_0_1 = """
    ArrayInputGenerator CannedDNNClassifier CannedDNNRegressor CannedLinearClassifier
    CannedLinearRegressor ConstantInputGenerator ConvClassifier DataService
    DatasetMapInputGenerator FeatureSpec FilePatternInputGenerator GeneratorInputGenerator
    InputGenerator MLPClassifier MLPRegressor MixtureInputGenerator Model RandomInputGenerator
    RandomResizedCrop Resize TFDSInputGenerator adagrad adam cosine_schedule exponential_schedule
    fashion_mnist_sample in_folder load_specs piecewise_schedule rmsprop sgd train_eval
"""
_NAMES_OF_0_2 = f"""{_NAMES_OF_0_1}
    Bucket Filter FlatMap ImageFolderInputGenerator IndexedInputGenerator Map MaskOf Pack Sample
    Split TableInputGenerator WideAndDeepClassifier Windows adamw census_folder specs_from
"""


def save_config(model_dir: str, *, warn: bool) -> None:
    with _made_writable(gin_tables.bindings()) as unsaved:
        write_text(posixpath.join(model_dir, CONFIG), gin.config_str())
    with _made_writable(gin_tables.bindings(only_used=True)):
        write_text(posixpath.join(model_dir, OPERATIVE_CONFIG), gin.operative_config_str())
    # Every later command is told the folder.
    unsaved = [name for name in unsaved if not name.endswith("train_eval.model_dir")]
    notes = {"unsaved": unsaved, "import_folders": _import_folders(), "our_names": _our_names()}
    write_document(posixpath.join(model_dir, NOTES), "config notes", _VERSION, notes)
    if unsaved and warn:
        _log.warning(
            "%s cannot hold the value of %s, so later commands will ask for it.",
            CONFIG,
            listing(unsaved),
        )


def import_folders(model_dir: str) -> list[str]:
    """Where the modules lay that the saved config imports."""
    return list(_notes(model_dir).get("import_folders", ()))


def names_as_saved(model_dir: str) -> contextlib.AbstractContextManager[None]:
    """Within this, gin takes a short name for what it meant when the config was saved.

    gin saves a name without its module only if one configurable has it. If input-gen and the user
    both have it now, it therefore meant ours exactly if we had it then.
    """
    notes = _notes(model_dir)
    ours_then = notes.get("our_names") or (_NAMES_OF_0_2 if notes else _NAMES_OF_0_1).split()
    return gin_tables.preferring(lambda x, full: full.startswith(_OUR_MODULES) == (x in ours_then))


def migrated(config: str) -> str:
    """A saved config in today's names.

    Release 0.3's `table.gin` made its `TableModel` with `@table_model()`, which also gave that the
    bindings to `WideAndDeepClassifier`.
    """
    if not _TABLE_MODEL_OF_0_3.search(config) or "import input_gen_models" not in config:
        return config
    config = _TABLE_MODEL_OF_0_3.sub("@input_gen_models.TableModel()", config)
    return re.sub(r"(?m)^(\w+\.)*WideAndDeepClassifier\.", "input_gen_models.TableModel.", config)


def require_unsaved_bindings(model_dir: str) -> None:
    """Checks that gin has been given again what the saved config could not hold."""
    bound = {_name(key, name) for key, own in gin_tables.bindings().items() for name in own}
    absent = sorted(set(_notes(model_dir).get("unsaved", ())) - bound)
    if absent:
        raise ValueError(
            f"Training bound {listing(absent)} to what {CONFIG} cannot hold, and the default would "
            f'give other results. Give it again: --gin_param="{absent[0]} = ...".'
        )


def _notes(model_dir: str) -> dict[str, Any]:
    path = posixpath.join(model_dir, NOTES)
    if tf.io.gfile.exists(path):
        return read_document(path, "config notes", _VERSION)
    return {}


@contextlib.contextmanager
def _made_writable(config: gin_tables.Bindings) -> Iterator[list[str]]:
    """Puts plain values in one of gin's tables for a while, and names those that have none."""
    before = dict(config)
    unsaved = []
    try:
        for key, bindings in before.items():
            plain = {name: _plain(value) for name, value in bindings.items()}
            config[key] = {name: x for name, x in plain.items() if _reads_back(x)}
            unsaved += [_name(key, name) for name in plain.keys() - config[key].keys()]
            if bindings and not config[key]:  # gin fails on a macro without a value.
                del config[key]
        yield sorted(unsaved)
    finally:
        config.update(before)


class _Infinity(float):
    def __repr__(self) -> str:
        if self > 0:
            return "1e999"
        return "-1e999"


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and math.isinf(value):
        return _Infinity(value)
    return value


def _reads_back(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_reads_back, value))
    if type(value) is dict:
        return all(map(_reads_back, value.items()))
    # A reference may parse only within the file that imports its module.
    is_reference = isinstance(value, gin.config.ConfigurableReference)
    return is_reference or gin_tables.is_literal(value)


def _name(key: tuple[str, str], parameter: str) -> str:
    scope, selector = key
    if selector == "gin.macro":
        return scope
    return f"{scope}/{selector}.{parameter}".removeprefix("/")


def _our_names() -> list[str]:
    known = gin_tables.configurables().items()
    return sorted({each.name for selector, each in known if selector.startswith(_OUR_MODULES)})


def _import_folders() -> list[str]:
    """The folders of the imported modules that are not installed."""
    folders = set()
    for name in gin_tables.imported_modules():
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not is_installed(file):
            path = pathlib.Path(file).absolute()
            folders.add(str(path.parents[name.count(".") + (path.stem == "__init__")]))
    on_path = {os.path.abspath(folder) for folder in sys.path}
    return sorted(folders & on_path)
