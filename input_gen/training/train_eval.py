"""`train_eval`: trains a model, evaluates it, and leaves the results in its folder."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import gin

from input_gen.binding import expecting
from input_gen.errors import SpecError, whole_number
from input_gen.generator import InputGenerator
from input_gen.io.storage import PathLike, as_path
from input_gen.io.stores import lookups
from input_gen.lazy import tf
from input_gen.modes import EVAL
from input_gen.tf.graphs import data_errors
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training import adopted, contracts, inputs
from input_gen.training.breakdown import Keys
from input_gen.training.cluster import Cluster
from input_gen.training.contract.checker import ContractChecker
from input_gen.training.contract.checks import DataChecks, as_checks
from input_gen.training.devices import Estimators, choose_device, gpus
from input_gen.training.directions import as_reported, is_higher_better
from input_gen.training.estimator import internals, load_estimator
from input_gen.training.evaluation import Results
from input_gen.training.gate.gate import Gate
from input_gen.training.gate.keeper import Gatekeeper
from input_gen.training.holdout import with_holdout
from input_gen.training.locks import only_trainer_of
from input_gen.training.metrics import with_counts
from input_gen.training.model import Model
from input_gen.training.periods.keeping import keep_the_last_period, name_of_data
from input_gen.training.periods.periods import Periods, served_folder
from input_gen.training.run_folder import require_plain_name
from input_gen.training.snapshots import pinned_for_a_run, pinned_now

if TYPE_CHECKING:
    from input_gen.training.transaction import Transaction

_SEED = 0
_SAVE_CHECKPOINTS_STEPS = 1000


@gin.configurable(module="input_gen")
def train_eval(
    model: inputs.AnyModel = gin.REQUIRED,
    train_input: inputs.Input | None = None,
    eval_input: inputs.EvalInputs = None,
    *,
    model_dir: PathLike | None = None,
    max_steps: int | None = None,
    eval_steps: int | None = None,
    eval_every_steps: int | None = None,
    save_checkpoints_steps: int = _SAVE_CHECKPOINTS_STEPS,
    warm_start_from: PathLike | Any = None,
    params: Mapping[str, Any] | None = None,
    seed: int = _SEED,
    device: str = "auto",
    use_bfloat16: bool = False,
    jit: bool = False,
    prefetch_to_device: bool = False,
    deterministic: bool = False,
    tpu_address: str | None = None,
    tpu_iterations_per_loop: int = 100,
    hooks: Sequence[Any] = (),
    best_metric: str | None = None,
    higher_is_better: bool | None = None,
    patience: int | None = None,
    checks: DataChecks | None = None,
    group_by: str | None = None,
    slice_by: Sequence[str] = (),
    holdout: float | None = None,
    default_epochs: int | None = None,
    gate: Gate | None = None,
    keep_periods: int = 3,
) -> Results:
    """Trains a model and then evaluates it.

    Training resumes from the latest checkpoint in `model_dir`, if there is one. If `TF_CONFIG`
    describes a cluster, this process runs as its task in that cluster.

    Args:
        model: A `Model`, an Estimator or a `model_fn`. The generators use a `Model`'s specs and
            preprocessing.
        train_input: A generator or an `input_fn`. Without it, the run only evaluates.
        eval_input: A generator or an `input_fn`, a dict of them by name, or a list of generators
            that each have a `name`.
        model_dir: The folder for checkpoints, summaries, the gin config and `metrics.json`. It
            overrides an Estimator's own `model_dir`.
        max_steps: The global step at which to stop. Without it, training stops when the data ends.
        eval_steps: The maximum number of batches to evaluate on; by default all.
        eval_every_steps: The number of steps between evaluations during training. It does not apply
            in a cluster.
        save_checkpoints_steps: The number of steps between checkpoints.
        warm_start_from: A checkpoint from which a new run takes its initial weights, or
            `WarmStartSettings`.
        params: The `params` to pass to a `model_fn`.
        seed: The seed for the initial weights. The order of the data depends on the generator's own
            `seed`.
        device: `"auto"`, `"cpu"`, `"gpu"` (which uses all GPUs) or `"tpu"`.
        use_bfloat16: Whether a `Model`'s network computes in bfloat16.
        jit: Whether to compile the training step with XLA. A TPU always does.
        prefetch_to_device: Whether to send each training batch to the device a step ahead, with
            its dense numbers joined into a few pinned tensors. A TPU has its own infeed.
        deterministic: Whether to use only ops that give the same bits each time. On a GPU a run is
            repeatable only with this, and slower.
        tpu_address: The address of a remote TPU's master, such as `grpc://host:8470`.
        tpu_iterations_per_loop: How many steps a TPU runs before it returns control to the host.
        hooks: `SessionRunHook`s to run during training.
        best_metric: The metric by which to choose the best checkpoint, which is kept. It is
            measured on the first eval input.
        higher_is_better: Whether a higher `best_metric` is better. It is known for input-gen's
            own metrics, and required for any other.
        patience: For early stopping, the number of evaluations in a row without a new best
            `best_metric` after which training stops.
        checks: A `DataChecks`, which sets how far new data may differ from the data that the model
            was trained on before.
        group_by: A column, such as the user or the query, that groups examples for the ranking
            metrics `group_auc` and `ndcg@10`.
        slice_by: Columns by which to break down the metrics. Each value of such a column gets its
            own metrics, such as `auc/country=DE`.
        holdout: The fraction of the training rows to hold out for evaluation. It applies only if
            there is no `eval_input`.
        default_epochs: The number of epochs to train for if `max_steps`, `patience` and the
            generator's `num_epochs` are all unset, and the model has no stopping rule of its own.
        gate: A `Gate`, which refuses this run's training if that leaves the model worse.
        keep_periods: How many periods of training `rewind` can undo. A period is the training on
            one set of data.

    Returns:
        A dict from the name of each eval input to its final metrics. A single input without a name
        is called `"eval"`. The dict is empty on cluster tasks that do not evaluate.

    Raises:
        GateError: If the `gate` rejects the new weights, or has rejected this data before.
    """
    # These define subclasses of TensorFlow's, and gin must know this function without loading that.
    from input_gen.training.run import Run, wait_for_a_checkpoint
    from input_gen.training.safeguards import with_visible_saver
    from input_gen.training.starting_weights import WarmStatistics
    from input_gen.training.transaction import Transaction

    inputs.model_fn_of(model)
    for name, steps in {
        "max_steps": max_steps,
        "eval_steps": eval_steps,
        "eval_every_steps": eval_every_steps,
        "patience": patience,
        "default_epochs": default_epochs,
    }.items():
        if steps is not None:
            whole_number(name, steps, least=1)
    named = inputs.by_name(eval_input)
    if train_input is None and not named:
        raise ValueError(
            "There is nothing to do. Set train_eval.train_input or train_eval.eval_input."
        )
    keys = Keys.of(group_by, slice_by)
    if named:
        holdout = None
    judging = None  # A run that only evaluates may do so on other data, so it has no say.
    gate_direction = None
    if train_input is not None:
        judging = _judging(best_metric, higher_is_better, patience, keys, bool(named or holdout))
        gate_direction = _direction_of(gate, keys, named, holdout)
    whole_number("keep_periods", keep_periods, least=0)
    is_endless = isinstance(train_input, InputGenerator) and not train_input.num_epochs
    needs_an_end = is_endless and not (max_steps or patience)
    if needs_an_end and not (default_epochs or inputs.may_end_training(model)):
        raise ValueError(inputs.NEVER_ENDS)
    has_generator = any(isinstance(x, InputGenerator) for x in (train_input, *named.values()))
    if "batch_size" in (params or {}) and has_generator:
        raise ValueError("params['batch_size'] would override every input's. Set it on the inputs.")
    hooks = _checked_hooks(hooks)
    warm_start_from = _checked_warm_start(warm_start_from)
    if warm_start_from is not None:
        hooks.insert(0, WarmStatistics(warm_start_from))

    own: dict[str, Any] = {}
    if adopted.is_estimator(model):
        own["own_config"] = model.config
        own["own_options"] = adopted.run_options(
            model,
            keeps_seed=seed == _SEED,
            keeps_saving=save_checkpoints_steps == _SAVE_CHECKPOINTS_STEPS,
        )
        warm_start_from = warm_start_from or internals.warm_start_of(model)
        tpu_address = tpu_address or internals.tpu_master_of(model)
        if isinstance(train_input, InputGenerator):
            adopted.warn_of_another_batch_size(model, train_input.batch_size)
    if judging and not eval_every_steps:
        own_steps = own.get("own_options", {}).get("save_checkpoints_steps")
        eval_every_steps = own_steps or save_checkpoints_steps
    device = choose_device(device, tpu_address)
    cluster = Cluster.from_environment()
    model_dir = require_plain_name(inputs.folder_of(model, model_dir))
    writes = cluster.is_chief and train_input is not None
    trains = cluster.job in ("chief", "worker")
    if train_input is None and cluster.job != "evaluator":
        model_dir = served_folder(model_dir)
    periods = Periods(model_dir, getattr(model, "folder_files", ()))
    name_data = functools.cache(
        functools.partial(name_of_data, train_input, model, model_dir, records=writes)
    )

    transaction = Transaction(model_dir)
    with contextlib.ExitStack() as stack, cluster.announced(), data_errors():
        stack.enter_context(lookups.for_a_run(model_dir))
        if deterministic:
            stack.enter_context(internals.op_determinism())
        if writes:
            stack.enter_context(only_trainer_of(model_dir))
            stack.callback(periods.tidy, keep_periods)
        if trains and train_input is not None:
            periods.make_way_for(name_data, is_chief=writes)
        data = name_data() if gate and trains else None
        if writes:
            stack.enter_context(transaction.begun())
        if cluster.job == "evaluator" and named:  # The contract comes with the first checkpoint.
            wait_for_a_checkpoint(model_dir)
        checker = contracts.checker_of(model, model_dir, as_checks(checks))
        if trains:
            train_input = stack.enter_context(
                pinned_for_a_run(train_input, model_dir, is_chief=writes)
            )
        if cluster.job != "ps":
            named = {name: pinned_now(x, like=train_input) for name, x in named.items()}
        if isinstance(train_input, InputGenerator) and trains:
            train_input = _accepted(
                train_input, model, checker, model_dir, transaction if writes else None
            )
        if writes:
            is_read = isinstance(train_input, InputGenerator)
            content = checker.contract.data if is_read and checker.contract else None
            keep_the_last_period(
                periods, transaction, content, keep_periods, gate is not None, data
            )
        if holdout and cluster.job != "ps":
            train_input, named = with_holdout(train_input, holdout, model, model_dir, writes=writes)
        model = inputs.for_run(model, model_dir, train_input if trains else None, may_write=writes)
        if needs_an_end:
            model, train_input = inputs.with_an_end(model, train_input, default_epochs, cluster)
        named = {name: inputs.weighted_like(x, train_input) for name, x in named.items()}
        for name, source in named.items() if cluster.job != "ps" else ():
            named[name] = contracts.held(source, model, checker, EVAL, reports=train_input is None)
        gatekeeper = None
        if gate and train_input is not None and cluster.job != "ps":
            gatekeeper = Gatekeeper(
                gate=gate,
                higher_is_better=gate_direction,
                periods=periods,
                name_data=name_data,
                train_input=train_input,
                rows=_rows_to_gate_on(named, model),
                limits=[max_steps, eval_steps],
                keep_periods=keep_periods,
            )
        named = {name: inputs.feeding(x, model, "eval_input") for name, x in named.items()}
        if train_input is not None:
            train_input = _for_training(train_input, model, cluster, device)
        tf.keras.utils.set_random_seed(seed)  # Keras draws its initializers' seeds from Python's.
        estimators = Estimators(
            model_fn=with_visible_saver(with_counts(inputs.model_fn_of(model))),
            model_dir=model_dir,
            device=device,
            params={**(params or {}), **({"use_bfloat16": True} if use_bfloat16 else {})},
            seed=seed,
            save_checkpoints_steps=whole_number(
                "save_checkpoints_steps", save_checkpoints_steps, least=1
            ),
            warm_start_from=warm_start_from,
            tpu_address=tpu_address,
            tpu_iterations_per_loop=tpu_iterations_per_loop,
            jit=jit and device != "tpu",
            prefetch_to_device=prefetch_to_device and device != "tpu",
            **own,
        )
        results = Run(
            estimators=estimators,
            cluster=cluster,
            train_input=train_input,
            eval_inputs=named,
            max_steps=max_steps,
            eval_steps=eval_steps,
            eval_every_steps=eval_every_steps,
            hooks=hooks,
            judging=judging,
            gatekeeper=gatekeeper,
            keys=keys,
            declared=checker.model,
            commit=transaction.commit if writes else lambda: None,
        )()
        if writes:  # A run without a gate accepts what a killed one has left to it.
            periods.accept()
        if writes and checker.changes and not transaction.is_committed:
            raise SpecError(
                f"The settings {checker.changes}, but no step was trained, so the model folder "
                "keeps its columns. Run this on new data, or raise num_epochs or max_steps."
            )
        return results


def _accepted(
    source: InputGenerator,
    model: Any,
    checker: ContractChecker,
    model_dir: str,
    writer: Transaction | None,
) -> InputGenerator:
    """Every trainer checks the data by itself, so that all stop on a breach, and none waits."""
    bound: Any = inputs.bind(source, model, "train_input")
    expected = checker.accept(bound, model_dir)
    if writer and checker.contract:
        checker.contract.save(model_dir)
        comparison = checker.comparison
        if comparison:
            step = latest_step(model_dir)
            writer.on_commit(lambda: contracts.write_drift(model_dir, comparison, step))
    return expecting(source, expected)


def _judging(
    metric: str | None,
    higher_is_better: bool | None,
    patience: int | None,
    keys: Keys,
    has_eval_input: bool,
) -> dict[str, Any] | None:
    if metric is None:
        if patience:
            raise ValueError("patience needs a best_metric, such as 'auc' or 'loss'.")
        return None
    if not has_eval_input:
        raise ValueError("best_metric needs an eval_input to be measured on.")
    metric = as_reported(metric)
    higher_is_better = is_higher_better(keys.unsliced(metric), higher_is_better, "best_metric")
    return {"metric": metric, "higher_is_better": higher_is_better, "patience": patience}


def _direction_of(gate: Any, keys: Keys, named: Any, holdout: float | None) -> bool | None:
    if gate is None:
        return None
    if not isinstance(gate, Gate):
        raise TypeError(f"gate must be a Gate, not {gate!r:.60}. In gin, write @Gate().")
    if not (named or holdout):
        raise ValueError("A Gate needs an eval_input or a holdout to be measured on.")
    return is_higher_better(keys.unsliced(gate.metric), gate.higher_is_better, "The Gate's metric")


def _rows_to_gate_on(named: Mapping[str, inputs.Input], model: Any) -> InputGenerator:
    first = next(iter(named.values()), None)
    if not isinstance(first, InputGenerator):
        raise ValueError("A Gate keeps rows of the first eval input, so that must be a generator.")
    return cast(InputGenerator, inputs.bind(first, model, "eval_input"))


def _checked_hooks(hooks: Any) -> list[Any]:
    if hooks is None:
        return []
    listed = list(hooks) if isinstance(hooks, list | tuple) else [hooks]
    for hook in listed:
        if not isinstance(hook, tf.compat.v1.train.SessionRunHook):
            raise TypeError(
                f"hooks must be SessionRunHooks, but one is {hook!r:.60}. In gin, call the class: "
                "train_eval.hooks = [@MyHook()]."
            )
    return listed


def _checked_warm_start(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return as_path(source)
    if not isinstance(source, load_estimator().WarmStartSettings | None):
        raise TypeError(f"warm_start_from must be a path or WarmStartSettings, not {source!r:.60}.")
    return source


def _for_training(source: inputs.Input, model: Any, cluster: Cluster, device: str) -> inputs.Input:
    source = inputs.feeding(source, model, "train_input")
    is_mirrored = (cluster.is_distributed and not cluster.has_servers) or (
        device == "gpu" and len(gpus()) > 1
    )
    if is_mirrored and isinstance(model, Model) and getattr(source, "num_epochs", None):
        return inputs.padded(source)  # So that no replica waits for another's batch.
    return source
