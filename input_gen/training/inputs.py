"""Binds the inputs of a run to its model, and turns them into `input_fn`s."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from input_gen.binding import (
    derived,
    transform_options,
    weight_key_of,
    weight_keys_of,
    with_transforms,
)
from input_gen.engine.job import Job
from input_gen.engine.last_batch import padded_steps
from input_gen.engine.placement import Placement
from input_gen.errors import SpecError
from input_gen.generator import InputGenerator
from input_gen.io.storage import PathLike, as_path
from input_gen.modes import EVAL
from input_gen.opening import open_input
from input_gen.order.shares import Shard
from input_gen.training import adopted
from input_gen.training.cluster import Cluster
from input_gen.training.keras_objects import refuse_as_a_model
from input_gen.training.model import Model
from input_gen.training.model_fns import ModelFn
from input_gen.transforms.sample import Weight

AnyModel = Any
"""A `Model`, a `model_fn`, or an Estimator, whose class is there only once that has loaded."""
Input = InputGenerator | Callable[..., Any]
EvalInputs = Input | Mapping[str, Input] | Sequence[Input] | None
NEVER_ENDS = "Training would never end. Set train_eval.max_steps, or the input's num_epochs."


def model_fn_of(model: AnyModel) -> ModelFn:
    if adopted.is_estimator(model):
        return adopted.model_fn_of(model)
    refuse_as_a_model(model)
    if isinstance(model, type) or not (isinstance(model, Model) or callable(model)):
        raise TypeError(
            f"model must be a Model, an Estimator or a model_fn, but it is {model!r}. In gin, "
            "write train_eval.model = @MyModel() with the parentheses, or @my_model_fn without."
        )
    if isinstance(model, Model):
        return model.model_fn
    return model


def folder_of(model: AnyModel, model_dir: PathLike | None) -> str:
    if model_dir is None and not adopted.is_estimator(model):
        raise ValueError("Give model_dir, the folder of the run.")
    return as_path(model.model_dir if model_dir is None else model_dir)


def for_run(
    model: AnyModel,
    model_dir: str | None,
    train_input: Input | None = None,
    *,
    may_write: bool = False,
) -> AnyModel:
    if not isinstance(model, Model):
        return model
    return model.for_folder(model_dir, train_input, may_write=may_write)


def bind(source: Input, model: AnyModel, what: str) -> Input:
    if isinstance(source, type) or not (isinstance(source, InputGenerator) or callable(source)):
        raise TypeError(
            f"{what} must be an InputGenerator or an input_fn, but it is {source!r}. In gin, "
            "call the class: @train/FilePatternInputGenerator()."
        )
    if isinstance(source, InputGenerator) and isinstance(model, Model):
        if what == "train_input":
            _require_weight_key(source, model)
        return source.for_model(model)
    if not isinstance(source, InputGenerator) and adopted.is_estimator(model):
        return adopted.input_fn_for(model, source)
    return source


def feeding(source: Input, model: AnyModel, what: str) -> Input:
    """The input as `train_eval` reads it. Its batches may suit no other model."""
    bound = bind(source, model, what)
    is_ours = isinstance(bound, InputGenerator) and isinstance(model, Model)
    if is_ours:
        return model.adjust_input(bound)
    return bound


def may_end_training(model: AnyModel) -> bool:
    return isinstance(model, Model) and type(model).plan_training is not Model.plan_training


def with_an_end(
    model: AnyModel, source: Any, epochs: int | None, cluster: Cluster
) -> tuple[AnyModel, Input]:
    """For training that the user has set no end to. Other tasks need only know that it has one."""
    if cluster.job not in ("chief", "worker"):
        return model, for_epochs(source, 1)
    if isinstance(model, Model) and (
        own := model.plan_training(source, is_distributed=cluster.is_distributed)
    ):
        return own
    if not epochs:
        raise ValueError(NEVER_ENDS)
    return model, for_epochs(source, epochs)


def for_epochs(source: InputGenerator, epochs: int) -> InputGenerator:
    return derived(source, num_epochs=epochs)


def _require_weight_key(source: InputGenerator, model: Model) -> None:
    keys = weight_keys_of(source)
    if keys and weight_key_of(model) is None:
        raise SpecError(
            "Sample adds weights, but the model has no weight_key. It would take them for a "
            f"feature, which gives the sampled value away. Give the model weight_key={min(keys)!r}"
            ", or leave Sample's out."
        )


def weighted_like(source: Input, train: Input | None) -> Input:
    """An input with the weights that training's `Sample` adds: 1, unless it has its own."""
    if not (isinstance(source, InputGenerator) and isinstance(train, InputGenerator)):
        return source
    lacking = sorted(transform_options(train).weight_keys - transform_options(source).weight_keys)
    if not lacking:
        return source
    return with_transforms(
        source, transform_options(source).then(*(Weight(key, None) for key in lacking))
    )


def by_name(inputs: EvalInputs) -> dict[str, Input]:
    if inputs is None:
        return {}
    if isinstance(inputs, Mapping):
        named = dict(inputs)
    else:
        listed: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
        named = {getattr(each, "name", None) or "eval": each for each in listed}
        if len(named) < len(listed):
            raise ValueError("Several eval inputs need a name each. Pass a dict, or set `name`.")
    for name in named:
        if not re.fullmatch(r"\w[\w .+-]*", str(name)):
            raise ValueError(f"An eval input's name goes into a folder's, so {name!r} will not do.")
    return named


def padded(source: Input) -> Input:
    """A copy that pads its last batch, unless the user has chosen otherwise."""
    if isinstance(source, InputGenerator) and source.remainder is None:
        return derived(source, remainder="pad")
    return source


def input_fn_of(source: Input, mode: str) -> Callable[..., Any]:
    if isinstance(source, InputGenerator):
        return source.create_dataset_input_fn(mode)
    return source


def tpu_eval_steps(source: InputGenerator, hosts: int, cores: int) -> int:
    """The steps in which `cores` on all `hosts` together see every example."""
    if source.remainder not in (None, "pad"):
        raise ValueError(
            f"A TPU evaluates every example only with remainder='pad', not {source.remainder!r}."
        )
    placement = Placement(Shard(0, hosts), source.batch_size // cores, cores // hosts, on_tpu=True)
    return padded_steps(Job(open_input(source, EVAL), placement))
