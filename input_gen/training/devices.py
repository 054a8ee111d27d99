"""Makes the estimator for a CPU, for GPUs, for a cluster or for a TPU."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from input_gen.engine.machine import cores, cores_of_the_machine
from input_gen.errors import unknown
from input_gen.lazy import tf
from input_gen.training.cluster import Cluster, alone
from input_gen.training.estimator import compiling, internals, load_estimator
from input_gen.training.model_fns import ModelFn, as_written

_DEVICES = ("auto", "cpu", "gpu", "tpu")
_SECONDS_FOR_A_TPU_TO_ANSWER = 60
_TPU_RUNTIME = (
    "TPUEstimator needs a TPU build of TensorFlow with the StreamExecutor runtime, here or at "
    "tpu_address. The stock wheel has no TPU kernels, and PJRT does not run it. Set device to "
    "'cpu' or 'gpu', or feed a TPUStrategy through strategy.distribute_datasets_from_function."
)


def choose_device(device: str, tpu_address: str | None) -> str:
    """Settles `"auto"`. It connects to nothing but a `tpu_address` that is given."""
    name = str(device).lower()
    if name not in _DEVICES:
        raise ValueError(unknown("device", device, _DEVICES))
    spare_gpu_memory()
    if name == "tpu" or (
        name == "auto" and (tpu_address or tf.config.list_physical_devices("TPU"))
    ):
        _require_tpu(tpu_address)
        return "tpu"
    if name in ("auto", "gpu") and gpus():
        return "gpu"
    if name == "gpu":
        raise ValueError(
            "device is 'gpu', but TensorFlow finds no GPU. If the machine has one, install "
            "input-gen with the extra 'gpu', which brings the CUDA libraries."
        )
    return "cpu"


def spare_gpu_memory() -> None:
    """Has TensorFlow take a GPU's memory as it needs it, and not all at once.

    A session's own option comes too late if any eager op has run, as all share the first allocator.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def _require_tpu(address: str | None) -> None:
    if address:
        try:
            cores_there = internals.tpu_cores_at(address, _SECONDS_FOR_A_TPU_TO_ANSWER)
        except (ValueError, tf.errors.OpError):
            problem = f"no TensorFlow server answers at tpu_address {address!r}"
        else:
            problem = "" if cores_there else f"the server at tpu_address {address!r} has no TPU"
    elif not tf.config.list_physical_devices("TPU"):
        problem = "TensorFlow finds no TPU on this machine, and no tpu_address is set"
    elif os.environ.get("NEXT_PLUGGABLE_DEVICE_USE_C_API", "").lower() in ("true", "1"):
        problem = "this machine's TPU is set up for PJRT"
    else:
        problem = "" if internals.has_tpu_kernels() else "this TensorFlow has no TPU kernels"
    if problem:
        raise ValueError(f"The device is 'tpu', but {problem}. {_TPU_RUNTIME}")


def gpus() -> list[str]:
    return [f"/device:GPU:{index}" for index in range(len(tf.config.get_visible_devices("GPU")))]


def session_config(device: str) -> tf.compat.v1.ConfigProto:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.gpu_options.allow_growth = True
    if cores() < cores_of_the_machine():
        config.intra_op_parallelism_threads = cores()
        config.inter_op_parallelism_threads = max(cores(), 2)
    if device != "gpu":
        config.device_count["GPU"] = 0
    return config


@dataclasses.dataclass(frozen=True)
class Estimators:
    """All that the estimators of one run have in common.

    Attributes:
        own_config: The `RunConfig` of a user's Estimator, for its session and its strategy.
        own_options: What is kept of that config, in place of the defaults here.
        jit, prefetch_to_device: As for `train_eval`. They concern only training.
    """

    model_fn: ModelFn
    model_dir: str
    device: str = "cpu"
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    seed: int = 0
    save_checkpoints_steps: int = 1000
    warm_start_from: Any = None
    tpu_address: str | None = None
    tpu_iterations_per_loop: int = 100
    jit: bool = False
    prefetch_to_device: bool = False
    own_config: Any = None
    own_options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def for_training(self, cluster: Cluster, batch_size: int) -> Any:
        if self.device == "tpu":
            return self.on_tpu(batch_size)
        config = self._session_config()
        if self.jit:
            compiling.turn_on(config)
        if self.prefetch_to_device:  # A GPU copies only from pinned memory while it computes.
            config.gpu_options.force_gpu_compatible = True
        strategy = None
        if cluster.has_servers:
            config.device_filters.extend(["/job:ps", f"/job:{cluster.job}/task:{cluster.index}"])
        elif cluster.is_distributed:
            strategy = tf.compat.v1.distribute.experimental.MultiWorkerMirroredStrategy()
        elif self.own_config and self.own_config.train_distribute:
            strategy = self.own_config.train_distribute
        elif self.device == "gpu" and len(gpus()) > 1:
            strategy = tf.distribute.MirroredStrategy(gpus())
        if cluster.is_distributed:
            return self._estimator(session_config=config, train_distribute=strategy)
        with alone():
            return self._estimator(session_config=config, train_distribute=strategy)

    def local(self) -> Any:
        """An estimator on one device of this process, which sees every example itself."""
        with alone():
            return self._estimator(session_config=self._session_config())

    def on_tpu(self, batch_size: int, *, use_tpu: bool = True) -> Any:
        load_estimator()
        tpu = tf.compat.v1.estimator.tpu
        config = tpu.RunConfig(
            master=self.tpu_address or "",
            tpu_config=tpu.TPUConfig(
                iterations_per_loop=self.tpu_iterations_per_loop,
                per_host_input_for_training=tpu.InputPipelineConfig.PER_HOST_V2,
            ),
            **self._run_options(),
        )
        return tpu.TPUEstimator(
            self.model_fn,
            config=config,
            params=self.params,
            use_tpu=use_tpu,
            train_batch_size=batch_size,
            eval_batch_size=batch_size,
            export_to_tpu=False,
            warm_start_from=self.warm_start_from,
        )

    def _estimator(self, **options: Any) -> Any:
        estimator = load_estimator()
        config = estimator.RunConfig(**self._run_options(), **options)
        model_fn = as_written(self.model_fn)
        return estimator.Estimator(model_fn, None, config, self.params, self.warm_start_from)

    def _session_config(self) -> tf.compat.v1.ConfigProto:
        config = session_config(self.device)
        if self.own_config:
            config.MergeFrom(self.own_config.session_config)
            del config.device_filters[:]  # They follow from the task's part in this run.
        return config

    def _run_options(self) -> dict[str, Any]:
        return {
            "model_dir": self.model_dir,
            "tf_random_seed": self.seed,
            "save_checkpoints_steps": self.save_checkpoints_steps,
            "log_step_count_steps": None,  # The progress bar and `InputWait` do this.
            **self.own_options,
        }
