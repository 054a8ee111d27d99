"""How a run was set up in `tf.contrib`: `learn`'s config and monitors, and a mirrored strategy."""

from typing import Any

import tensorflow.compat.v1 as tf

_UNSET = 0


class RunConfig(tf.estimator.RunConfig):
    """The forerunner of the estimator's own. It also took the masters and a session's options."""

    def __init__(
        self,
        master: str | None = None,
        num_cores: int = 0,
        log_device_placement: bool = False,
        gpu_memory_fraction: float = 1,
        tf_random_seed: int | None = None,
        save_summary_steps: int = 100,
        save_checkpoints_secs: int | None = _UNSET,
        save_checkpoints_steps: int | None = None,
        keep_checkpoint_max: int = 5,
        keep_checkpoint_every_n_hours: int = 10000,
        log_step_count_steps: int = 100,
        protocol: str | None = None,
        evaluation_master: str = "",
        model_dir: str | None = None,
        session_config: Any = None,
        session_creation_timeout_secs: int = 7200,
    ) -> None:
        if save_checkpoints_secs == _UNSET:
            save_checkpoints_secs = 600 if save_checkpoints_steps is None else None
        has_both = save_checkpoints_secs and save_checkpoints_steps
        super().__init__(
            model_dir=model_dir,
            tf_random_seed=tf_random_seed,
            save_summary_steps=save_summary_steps,
            save_checkpoints_steps=None if has_both else save_checkpoints_steps,
            save_checkpoints_secs=save_checkpoints_secs,
            session_config=session_config,
            keep_checkpoint_max=keep_checkpoint_max,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            log_step_count_steps=log_step_count_steps,
            protocol=protocol,
            session_creation_timeout_secs=session_creation_timeout_secs,
        )
        self._save_checkpoints_steps = save_checkpoints_steps
        self._master = master or self.master
        self._evaluation_master = evaluation_master
        self.tf_config = tf.ConfigProto(
            log_device_placement=log_device_placement,
            inter_op_parallelism_threads=num_cores,
            intra_op_parallelism_threads=num_cores,
            gpu_options={"per_process_gpu_memory_fraction": gpu_memory_fraction},
        )


def replace_monitors_with_hooks(monitors_or_hooks: Any, estimator: Any) -> list[Any]:
    hooks = list(monitors_or_hooks or ())
    for each in (x for x in hooks if not isinstance(x, tf.train.SessionRunHook)):
        raise TypeError(f"input-gen supplies no monitors. Make {each!r} a tf.train.SessionRunHook.")
    return hooks


class MirroredStrategy(tf.distribute.MirroredStrategy):
    """It has `num_gpus` replicas. With soft placement, those without a GPU share what there is."""

    def __init__(
        self,
        devices: Any = None,
        num_gpus: int | None = None,
        num_gpus_per_worker: int | None = None,
        cross_device_ops: Any = None,
        auto_shard_dataset: bool = False,
        cross_tower_ops: Any = None,
    ) -> None:
        if num_gpus is None:
            num_gpus = num_gpus_per_worker
        if num_gpus is not None and devices is not None:
            raise ValueError("Give only one of devices and num_gpus.")
        if num_gpus is not None:
            devices = [f"/device:GPU:{number}" for number in range(num_gpus)] or ["/device:CPU:0"]
        super().__init__(devices, cross_device_ops or cross_tower_ops)


def AllReduceCrossDeviceOps(
    all_reduce_alg: str = "nccl",
    num_packs: int = 1,
    agg_small_grads_max_bytes: int = 0,
    agg_small_grads_max_group: int = 10,
) -> Any:
    """The last two only changed how gradients travel."""
    if all_reduce_alg == "nccl":
        return tf.distribute.NcclAllReduce(num_packs)
    return tf.distribute.HierarchicalCopyAllReduce(num_packs)
