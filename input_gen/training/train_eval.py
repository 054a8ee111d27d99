"""`train_eval`: trains a model, evaluates it, and leaves the results in its folder."""

import os
from collections.abc import Mapping
from typing import Any

import gin
import tensorflow as tf

from input_gen.base.errors import whole_number
from input_gen.base.storage import PathLike, as_path
from input_gen.generator import InputGenerator
from input_gen.runtime.graphs import data_errors
from input_gen.training import inputs
from input_gen.training.bridge import load_estimator
from input_gen.training.cluster import Cluster
from input_gen.training.devices import Estimators, choose_device, gpus
from input_gen.training.metrics import ModelFn, with_counts
from input_gen.training.model import Model
from input_gen.training.run import Results, Run
from input_gen.training.run_folder import require_plain_name
from input_gen.training.safeguards import with_visible_saver


@gin.configurable(module="input_gen")
def train_eval(
    model: Model | ModelFn = gin.REQUIRED,
    train_input: inputs.Input | None = None,
    eval_input: inputs.EvalInputs = None,
    *,
    model_dir: PathLike = gin.REQUIRED,
    max_steps: int | None = None,
    eval_steps: int | None = None,
    eval_every_steps: int | None = None,
    save_checkpoints_steps: int = 1000,
    warm_start_from: PathLike | Any = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    use_bfloat16: bool = False,
    tpu_address: str | None = None,
    tpu_iterations_per_loop: int = 100,
) -> Results:
    """Trains from the latest checkpoint in `model_dir`, then evaluates. It obeys `TF_CONFIG`.

    Args:
        model: A `Model`, whose specs and preprocessing the generators take on, or a `model_fn`.
        train_input: A generator or an `input_fn`. Without it, the run only evaluates.
        eval_input: One input, a dict of them by name, or a list of generators that have names.
        model_dir: The folder for checkpoints, summaries, the gin config and `metrics.json`.
        max_steps: The global step to stop at. Without it, training ends with its data.
        eval_steps: The most batches to evaluate on; by default all.
        eval_every_steps: How often to evaluate along the way, when there is no cluster.
        save_checkpoints_steps: How often to save a checkpoint.
        warm_start_from: A checkpoint whose weights start a new run, or `WarmStartSettings`.
        params: What a `model_fn` gets as `params`.
        seed: Decides the initial weights. The data's order has its own seed.
        device: `"auto"`, `"cpu"`, `"gpu"` (all of them) or `"tpu"`.
        use_bfloat16: Whether a `Model`'s network computes in bfloat16.
        tpu_address: The TPU's master, such as `grpc://host:8470`, if it is not on this machine.
        tpu_iterations_per_loop: The steps that a TPU takes between returns to the host.

    Returns:
        The final metrics of each eval input, by name. Tasks that do not evaluate give none.
    """
    inputs.model_fn_of(model)
    for name, steps in {
        "max_steps": max_steps,
        "eval_steps": eval_steps,
        "eval_every_steps": eval_every_steps,
    }.items():
        if steps is not None:
            whole_number(name, steps, least=1)
    named = inputs.by_name(eval_input)
    if train_input is None and not named:
        raise ValueError(
            "There is nothing to do. Set train_eval.train_input or train_eval.eval_input."
        )
    if isinstance(train_input, InputGenerator) and not (max_steps or train_input.num_epochs):
        raise ValueError(
            "Training would never end. Set train_eval.max_steps, or the input's num_epochs."
        )
    if "batch_size" in (params or {}):
        raise ValueError("params['batch_size'] would override every input's. Set it on the inputs.")
    device, cluster = choose_device(device, tpu_address), Cluster.from_environment()
    model_dir = require_plain_name(as_path(model_dir))
    with data_errors():
        model = inputs.for_run(model, model_dir, train_input, may_write=cluster.is_chief)
    named = {name: inputs.bind(x, model, "eval_input") for name, x in named.items()}

    if train_input is not None:
        train_input = inputs.bind(train_input, model, "train_input")
        is_mirrored = (cluster.is_distributed and not cluster.has_servers) or (
            device == "gpu" and len(gpus()) > 1
        )
        if is_mirrored and isinstance(model, Model) and getattr(train_input, "num_epochs", None):
            train_input = inputs.padded(
                train_input
            )  # So that no replica waits for another's batch.

    if isinstance(warm_start_from, str | os.PathLike):
        warm_start_from = as_path(warm_start_from)
    elif not isinstance(warm_start_from, load_estimator().WarmStartSettings | None):
        raise TypeError(
            f"warm_start_from must be a path or WarmStartSettings, not {warm_start_from!r:.60}."
        )

    load_estimator()
    tf.keras.utils.set_random_seed(seed)  # Keras draws its initializers' seeds from Python's.
    estimators = Estimators(
        with_visible_saver(with_counts(inputs.model_fn_of(model))),
        model_dir,
        device,
        {**(params or {}), **({"use_bfloat16": True} if use_bfloat16 else {})},
        seed,
        whole_number("save_checkpoints_steps", save_checkpoints_steps, least=1),
        warm_start_from,
        tpu_address,
        tpu_iterations_per_loop,
    )
    with data_errors():
        return Run(
            estimators, cluster, train_input, named, max_steps, eval_steps, eval_every_steps
        )()
