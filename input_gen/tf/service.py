"""Moves a pipeline's work to the workers of a tf.data service."""

from __future__ import annotations

import contextlib
import dataclasses
import posixpath
import queue
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import gin

from input_gen.engine.machine import cores
from input_gen.errors import DataError, SpecError, whole_number
from input_gen.io.storage import PathLike, as_path, write_text
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, padded_shape
from input_gen.specs.schema import FEATURES, LABELS, flatten_pair
from input_gen.specs.structure import Path, unflatten
from input_gen.specs.values import as_pair
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.compress import create_compress_fn, create_decompress_fn, is_compressible
from input_gen.tf.generators import from_generator
from input_gen.tf.graphs import PYTHON_OPS, cpu_session, data_errors, untraced

Owed = Callable[[], int | None]
"""How many examples a stream should hold, if that is quick to tell."""

_GRAPH_FILE = "worker_graph.pbtxt"
_PROBE_SHARE = 0.05
"""The part of the timeout that is kept for finding out why no batch came."""


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True)
class DataService:
    """Points a generator at a tf.data service, which runs its training input on remote workers.

    Pass it to a generator as `service`. Evaluation and prediction still run locally.
    `input-gen serve` starts the service's dispatcher and workers.

    Attributes:
        address: The dispatcher's `host:port`.
        timeout_ms: How many milliseconds to wait for a batch before raising an error.
        use_compression: Whether workers compress images before sending them. It applies to the
            tensors whose output specs have `data_format="jpeg"` or `"png"`.
        compression_quality: The JPEG quality, from 1 to 100.
        output_dir: A folder in which to save the graph that the workers run, as
            `worker_graph.pbtxt`.
    """

    address: str
    timeout_ms: int = 60_000
    use_compression: bool = False
    compression_quality: int = 90
    output_dir: PathLike | None = None

    def __post_init__(self) -> None:
        _host_and_port(self.address)
        whole_number("timeout_ms", self.timeout_ms, least=1)
        create_compress_fn({}, quality=self.compression_quality)


def through_service(
    service: DataService,
    make_batches: Callable[[], tf.data.Dataset],
    specs: dict[Path, FeatureSpec],
    *,
    watch: bool,
    owed: Owed | None,
) -> tf.data.Dataset:
    """The batches, made remotely. Each iterator is a job of its own, so none finds its data spent.

    Args:
        service: Where to run.
        make_batches: Builds the workers' dataset in the current graph.
        specs: The specs that may describe its tensors.
        watch: Whether to fetch through Python, which alone can give up on a dead dispatcher.
        owed: `None` if the stream has no end.
    """
    images: Any = None

    def remote() -> tf.data.Dataset:
        nonlocal images
        batches = make_batches()
        if service.use_compression:
            images = _images_among(batches.element_spec, specs)
            compress = create_compress_fn(images[0], images[1], service.compression_quality)
            batches = batches.map(compress, num_parallel_calls=tf.data.AUTOTUNE)
        policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
        return batches.apply(
            tf.data.experimental.service.distribute(policy, service.address, compression=None)
        )

    with tf.Graph().as_default() as graph:
        signature = remote().element_spec
    _check_and_save(graph.as_graph_def(), service)
    batches = (
        from_generator(lambda: _fetch(service, remote, owed), signature) if watch else remote()
    )
    if service.use_compression:
        batches = batches.map(create_decompress_fn(*images), num_parallel_calls=cores())
    return batches


def _images_among(element: Any, specs: dict[Path, FeatureSpec]) -> tuple[Any, Any]:
    found = flatten_pair(*as_pair(element))
    images = {
        path: spec
        for path, spec in specs.items()
        if is_compressible(spec)
        and path in found
        and found[path].dtype == spec.dtype
        and found[path].shape.is_compatible_with((None, *padded_shape(spec)))
    }
    if not images:
        raise SpecError(
            "use_compression finds no image in the batches. Describe what preprocessing gives "
            "with out_feature_spec, and set data_format='jpeg' or 'png' on the images there."
        )
    pair = unflatten(images)
    return pair.get(FEATURES, {}), pair.get(LABELS)


def _check_and_save(graph: tf.compat.v1.GraphDef, service: DataService) -> None:
    if any(node.op in PYTHON_OPS for each in graph.library.function for node in each.node_def):
        raise ValueError(
            "The data service cannot run preprocess_fn, because it calls Python (tf.py_function "
            "or tf.numpy_function). Write it with TensorFlow ops, or leave `service` out."
        )
    if service.output_dir:
        write_text(posixpath.join(as_path(service.output_dir), _GRAPH_FILE), str(graph))


def _fetch(
    service: DataService, make_dataset: Callable[[], tf.data.Dataset], owed: Owed | None
) -> Iterator[Any]:
    """Yields the batches. TensorFlow waits for a dispatcher forever, so it does so on a thread."""
    with tf.Graph().as_default() as graph:
        iterator = tf.compat.v1.data.make_initializable_iterator(untraced(make_dataset)())
        batch = iterator.get_next()
        element = row_count(batch), tf.nest.flatten(batch, expand_composites=True)
        tables = tf.compat.v1.tables_initializer()
    session = cpu_session(graph)
    arrived = 0
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve() -> None:
        while (fetch := requests.get()) is not None:
            try:
                answers.put(session.run(fetch))
            except (tf.errors.OpError, RuntimeError) as error:
                answers.put(error)

    def run(fetch: Any) -> Any:
        requests.put(fetch)
        try:
            answer = answers.get(timeout=service.timeout_ms / 1000 * (1 - _PROBE_SHARE))
        except queue.Empty:
            if arrived and owed and arrived == owed():  # It waits for a worker that held nothing.
                raise tf.errors.OutOfRangeError(None, None, "Every example has come.") from None
            raise TimeoutError(_why_no_batch(service, arrived, owed)) from None
        if isinstance(answer, tf.errors.OpError):
            raise answer
        return answer

    threading.Thread(target=serve, daemon=True).start()
    try:
        with data_errors(), contextlib.suppress(tf.errors.OutOfRangeError):
            run(tables)
            run(iterator.initializer)
            while True:
                rows, leaves = run(element)
                arrived += int(rows)
                yield leaves
        if owed and arrived < (owed() or 0):
            raise DataError(
                f"The data has ended early. {_what_is_lost(arrived, owed)} Train again to go on "
                "from the latest checkpoint. If it is preprocess_fn that drops rows, use a Filter."
            )
    finally:
        requests.put(None)
        threading.Thread(target=session.close, daemon=True).start()


def _why_no_batch(service: DataService, arrived: int, owed: Owed | None) -> str:
    waited = f"No batch came from the data service at {service.address} in {service.timeout_ms} ms"
    try:
        seconds = service.timeout_ms / 1000 * _PROBE_SHARE
        socket.create_connection(_host_and_port(service.address), seconds).close()
    except OSError:
        return (
            f"{waited}, and no dispatcher answers there. "
            "Start one with `input-gen serve dispatcher --trusted_network`."
        )
    if arrived and owed:
        return (
            f"{waited}. {_what_is_lost(arrived, owed)} Train again to go on from the latest "
            "checkpoint, or raise timeout_ms if the workers are only slow."
        )
    return (
        f"{waited}. The dispatcher answers, but no worker delivers. Start workers with "
        "`input-gen serve worker --trusted_network`, or raise timeout_ms if they are only slow."
    )


def _what_is_lost(arrived: int, owed: Owed) -> str:
    missing = f"Only {arrived:,} examples have come"
    total = owed()
    if total:
        missing = f"{total - arrived:,} of {total:,} examples have not come"
    return (
        f"{missing}. A worker seems to have "
        "ended, and the rest of the files that it had taken is lost for this pass."
    )


def _host_and_port(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError, TypeError):
        parts = urlsplit(address if "://" in address else f"grpc://{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise ValueError(f"A data service's address must be 'host:port', but it is {address!r}.")
