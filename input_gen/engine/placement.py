"""Works out, from what an Estimator tells an `input_fn`, which host it feeds and how."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from input_gen.errors import whole_number
from input_gen.modes import TRAIN
from input_gen.order.shares import Shard

# The values of `InputPipelineConfig` under which each core takes a batch of its own.
_PER_HOST_V2 = 3
_BROADCAST = 4


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where batches go.

    Attributes:
        batches_per_step: How many one optimizer step takes from this host: one for each replica.
        is_asynchronous: Whether hosts take their steps without waiting for each other.
    """

    shard: Shard
    batch_size: int
    batches_per_step: int = 1
    on_tpu: bool = False
    is_asynchronous: bool = False


def find_placement(
    mode: str,
    batch_size: int,
    params: Mapping[str, Any] | None,
    config: Any = None,
    input_context: Any = None,
    *,
    shard: Shard | None = None,
) -> Placement:
    params = params or {}
    given = params.get("batch_size")
    if given is not None:
        batch_size = whole_number("params['batch_size']", given, least=1)

    if shard is not None:
        return Placement(shard if isinstance(shard, Shard) else Shard(*shard), batch_size)

    if hasattr(params.get("context"), "current_input_fn_deployment"):
        _, index, count, replicas = params["context"].current_input_fn_deployment()
        style = config.tpu_config.per_host_input_for_training if config else _PER_HOST_V2
        per_step = replicas if style in (_PER_HOST_V2, _BROADCAST) else 1
        return Placement(Shard(index, count), batch_size, per_step, on_tpu=True)

    has_servers = bool(config and config.num_ps_replicas)
    if input_context is not None:
        shard = Shard(input_context.input_pipeline_id, input_context.num_input_pipelines)
        replicas = input_context.num_replicas_in_sync
        if given is None:
            if batch_size % replicas:
                raise ValueError(
                    f"batch_size {batch_size} cannot be divided among {replicas} replicas. "
                    f"Use a multiple of {replicas}."
                )
            batch_size //= replicas
        is_asynchronous = shard.count > 1 and (has_servers or replicas < shard.count)
        per_step = replicas if is_asynchronous else replicas // shard.count
        return Placement(shard, batch_size, per_step, is_asynchronous=is_asynchronous)

    # Outside training, whoever asks is alone and must see everything.
    if mode == TRAIN and config and config.num_worker_replicas > 1:
        shard = Shard(config.global_id_in_cluster, config.num_worker_replicas)
        return Placement(shard, batch_size, is_asynchronous=True)
    return Placement(Shard(), batch_size)
