"""The gin flags that several commands share, and the presets that installed packages offer."""

import contextlib
import inspect
import io
import os
import pathlib
import posixpath
import sys
from importlib import metadata
from typing import Any

import gin
from absl import flags

from input_gen import gin_tables
from input_gen.cli import scopes
from input_gen.errors import did_you_mean, listing, unknown
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.io.storage import as_path, read_text
from input_gen.registry import registered
from input_gen.training import inputs, saved_config
from input_gen.training.adopted import is_estimator
from input_gen.training.devices import spare_gpu_memory
from input_gen.training.estimator import load_estimator
from input_gen.training.holdout import held_out
from input_gen.training.model import Model
from input_gen.training.periods.periods import served_folder
from input_gen.training.train_eval import train_eval

PRESET_GROUP = "input_gen.presets"
"""Entry points that name a package of gin files. Loading one also registers what they refer to."""

FLAGS = flags.FLAGS


def define_flags() -> None:
    flags.DEFINE_multi_string(
        "gin_file", [], "The path of a gin file, or the name of a preset. Repeatable."
    )
    flags.DEFINE_multi_string(
        "gin_param", [], "A gin binding, as in 'train_eval.max_steps=500'. Repeatable."
    )
    flags.DEFINE_string(
        "model_dir", None, "The model folder. Without --gin_file, the config saved there is used."
    )


def presets() -> dict[str, pathlib.Path]:
    packages = [entry.load() for entry in metadata.entry_points(group=PRESET_GROUP)]
    folders = [pathlib.Path(package.__file__).parent for package in packages]
    return {path.name: path for folder in folders for path in sorted(folder.glob("*.gin"))}


def parse_config(*, trains: bool = False) -> None:
    """Parses `--gin_file`, or else the config saved in `--model_dir`, and then `--gin_param`."""
    load_estimator()  # Before any module that a gin file imports can touch tf.keras.
    spare_gpu_memory()
    registered()
    known = presets()
    paths = [_find(name, known) for name in FLAGS.gin_file]
    run = FLAGS.model_dir and as_path(FLAGS.model_dir, os.getcwd())
    if run and not trains:  # Training goes on with the config of a run that awaits its verdict.
        run = served_folder(run)
    saved = run and posixpath.join(run, saved_config.CONFIG)
    is_saved = not paths and saved and filesystems.exists(saved)
    if is_saved:
        paths = [saved]
    if not paths and not FLAGS.gin_param:
        there = f"{FLAGS.model_dir} has no saved config. " if saved else ""
        raise ValueError(f"{there}Give --gin_file: a file, or one of the presets {listing(known)}.")
    # `include` looks beside the files too, and `import` finds the user's own modules.
    for folder in dict.fromkeys(posixpath.dirname(str(path)) for path in (*paths, *known.values())):
        gin.add_config_file_search_path(folder)
    sys.path.append(os.getcwd())
    sys.path.extend(posixpath.dirname(path) for path in paths)
    sys.path.extend(saved_config.import_folders(run) if is_saved else ())
    for path in paths:
        config = saved_config.migrated(read_text(path)) if is_saved else read_text(path)
        text = io.StringIO(config, newline=None)
        text.name = path
        with saved_config.names_as_saved(run) if is_saved else contextlib.nullcontext():
            gin.parse_config(text)
    gin.parse_config(FLAGS.gin_param)
    if is_saved:
        saved_config.require_unsaved_bindings(run)
    _check_bindings()
    _refuse_bindings_to_a_subclass()
    scopes.warn_of_unused_scopes()
    scopes.refuse_loops(inspect.unwrap(train_eval))


def define_checkpoint_flag() -> None:
    flags.DEFINE_string("checkpoint", "latest", "The checkpoint to use: latest, best, or a path.")


def model_dir() -> str:
    if FLAGS.model_dir:
        return str(FLAGS.model_dir)
    found = settings()
    if found.get("model_dir"):
        return str(found["model_dir"])
    # An Estimator that is given no folder makes a temporary one, another each time.
    if is_estimator(found.get("model")):
        folder = found["model"].model_dir
        if folder == settings()["model"].model_dir:
            return str(folder)
    raise ValueError("Give --model_dir, the folder for the run.")


def settings() -> dict[str, Any]:
    """What gin binds to `train_eval`, with the model and the inputs made."""
    return dict(gin.get_bindings(train_eval))


def eval_inputs(found: dict[str, Any]) -> dict[str, Any]:
    """Those of some settings by name, or else the rows that training holds out."""
    named = inputs.by_name(found.get("eval_input"))
    if named or not (found.get("holdout") and found.get("train_input")):
        return named
    folder = FLAGS.model_dir or found.get("model_dir")
    folder = folder and served_folder(as_path(folder, os.getcwd()))
    return {"eval": held_out(found["train_input"], found["holdout"], found.get("model"), folder)}


def required(found: dict[str, Any], name: str) -> Any:
    if found.get(name) is None:
        raise ValueError(f"The gin config does not set train_eval.{name}.")
    return found[name]


def configurables() -> dict[str, Any]:
    """Everything that gin knows, by its short name."""
    return {each.name: each.wrapped for each in gin_tables.configurables().values()}


def parameter_names(target: Any) -> set[str]:
    """A configurable's parameters, with those that a class passes on to its bases."""
    owners = (
        [vars(cls).get("__init__") for cls in target.__mro__[:-1]]
        if isinstance(target, type)
        else [target]
    )
    parameters = [
        p for owner in owners if owner for p in inspect.signature(owner).parameters.values()
    ]
    return {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} - {
        "self"
    }


def _find(name: str, known: dict[str, pathlib.Path]) -> str:
    if filesystems.exists(as_path(name)):
        return as_path(name, os.getcwd())  # gin takes a relative folder for a package.
    for preset in (name, f"{name}.gin", name.removeprefix("configs/")):
        if preset in known:
            return str(known[preset])
    raise FileNotFoundError(
        f"There is no gin file {name!r}.{did_you_mean(name, known)} "
        f"The presets are {listing(known)}."
    )


def _check_bindings() -> None:
    """Finds what gin lets through: unset macros, and names that `**options` would take."""
    known = gin_tables.configurables()
    bound = gin_tables.bindings()
    for (_, selector), bindings in bound.items():
        target = known[selector].wrapped
        if isinstance(target, type) and issubclass(target, InputGenerator | Model):
            for name in bindings.keys() - parameter_names(target):
                raise ValueError(
                    unknown(f"{target.__name__} parameter", name, parameter_names(target))
                )
    for reference in gin.config.iterate_references(bound, to=gin.get_configurable("gin.macro")):
        if reference.config_key not in bound:
            name = "/".join(reference.scopes)
            raise ValueError(
                f"The gin macro %{name} has no value. Set it: --gin_param=\"{name}='...'\"."
            )


def _refuse_bindings_to_a_subclass() -> None:
    """They look as if they set the model, and never reach it."""
    model = gin.get_bindings(train_eval, resolve_references=False).get("model")
    if not isinstance(model, gin.config.ConfigurableReference):
        return
    base = model.configurable.wrapped
    known = gin_tables.configurables()
    referenced = {each.configurable.wrapped for each in gin_tables.references()}
    for (_, selector), bindings in gin_tables.bindings().items():
        target = known[selector].wrapped
        is_subclass = inspect.isclass(base) and base in getattr(target, "__mro__", ())
        is_used = any(target in getattr(each, "__mro__", ()) for each in referenced)
        if is_subclass and not is_used and selector.startswith("input_gen_models."):
            name = min(bindings)
            raise ValueError(
                f"{target.__name__}.{name} is bound, but the model is a {base.__name__}, which "
                f"would ignore it. Bind {base.__name__}.{name}, or set train_eval.model = "
                f"@{target.__name__}()."
            )
