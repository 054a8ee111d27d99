"""Runs TensorFlow ops from Python, whatever graph or mode the caller is in.

An `input_fn` is called inside the Estimator's graph, and old programs turn eager execution off,
so all that must run at once gets a graph and a session of its own.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from input_gen.errors import DataError
from input_gen.lazy import eagerly, tf

PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_MARKER = "DataError: "
_SKETCH = "input_gen_sketch"


def compile_op(op: Callable[..., Any], *inputs: Any) -> Callable[..., Any]:
    """Turns a function of tensors into a function of NumPy values.

    Args:
        inputs: For each argument, a dtype or a structure of `TensorSpec`s.
    """
    with tf.Graph().as_default() as graph:
        arguments = placeholders(inputs)
        output = untraced(op)(*arguments)
        tables = tf.compat.v1.tables_initializer()
    # It has threads of its own, as the shared ones may all be waiting for its caller.
    session = cpu_session(graph, use_per_session_threads=True)
    fed = tf.nest.flatten(arguments)
    if tables.control_inputs:
        session.run(tables)
    return lambda *values: session.run(output, dict(zip(fed, tf.nest.flatten(values), strict=True)))


def compile_eagerly(op: Callable[..., Any], *inputs: tf.TensorSpec) -> Callable[..., Any]:
    """The same for a function that uses the resources of eager mode."""
    with eagerly():
        function = tf.function(untraced(op), inputs).get_concrete_function()

    def as_numpy(tensor: Any) -> Any:
        if tensor is None:
            return None
        return tensor.numpy()

    def run(*values: Any) -> Any:
        with eagerly():
            tensors = [tf.constant(x, spec.dtype) for x, spec in zip(values, inputs, strict=True)]
            return tf.nest.map_structure(as_numpy, function(*tensors))

    return run


def placeholders(inputs: Any) -> Any:
    def placeholder(spec: tf.DType | tf.TensorSpec) -> tf.Tensor:
        is_dtype = isinstance(spec, tf.DType)
        return tf.compat.v1.placeholder(*((spec,) if is_dtype else (spec.dtype, spec.shape)))

    return tf.nest.map_structure(placeholder, inputs)


@contextlib.contextmanager
def sketch() -> Iterator[None]:
    """A graph that never runs. It only shows what some code would compute, and from what."""
    with tf.Graph().as_default() as graph:
        graph.add_to_collection(_SKETCH, True)
        yield


def is_sketch() -> bool:
    return bool(tf.compat.v1.get_collection(_SKETCH))


def ancestors(tensors: Any, *, with_checks: bool = True) -> set[tf.Operation]:
    """The ops that these are computed from. Those that only check are control inputs."""
    waiting = [x.op for x in tf.nest.flatten(tensors, True) if hasattr(x, "op")]
    ops = set()
    while waiting:
        op = waiting.pop()
        if op not in ops:
            ops.add(op)
            waiting += [*(each.op for each in op.inputs), *(op.control_inputs * with_checks)]
    return ops


def depends_on(tensors: Any, source: tf.Tensor) -> bool:
    return source.op in ancestors(tensors, with_checks=False)


def calls_python(tensors: Any) -> bool:
    """Whether computing these runs Python, in their own graph or in a function that it calls."""
    ops = ancestors(tensors)
    if not ops:
        return False
    library = next(iter(ops)).graph.as_graph_def().library.function
    functions = {x.signature.name: x for x in library}
    nodes = [op.node_def for op in ops]
    while nodes:
        node = nodes.pop()
        if node.op in PYTHON_OPS:
            return True
        called = (f.name for x in node.attr.values() for f in (x.func, *x.list.func))
        for name in {node.op, *called} & functions.keys():
            nodes += functions.pop(name).node_def
    return False


def iterate(make_dataset: Callable[[], tf.data.Dataset]) -> Iterator[Any]:
    """Yields a dataset's elements as NumPy values, and raises its data faults as `DataError`."""
    with tf.Graph().as_default() as graph:
        iterator = tf.compat.v1.data.make_initializable_iterator(untraced(make_dataset)())
        element = iterator.get_next()
        tables = tf.compat.v1.tables_initializer()
    # Rewriting the graph takes a third of a short pass.
    unoptimized = {"rewrite_options": {"disable_meta_optimizer": True}}
    session = cpu_session(graph, graph_options=unoptimized)
    with contextlib.closing(session), data_errors():
        session.run(tables)
        session.run(iterator.initializer)
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                yield session.run(element)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps AutoGraph off our own `tf.data` functions, which it would take a second to rewrite."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        return tf.autograph.experimental.do_not_convert(function)(*arguments, **options)

    return call


def require(condition: tf.Tensor, value: Any, *message: Any) -> Any:
    """Returns `value`. Unless all of `condition` holds, running it raises a `DataError`."""
    # The op would put a backslash before each quote.
    plain = (part.replace("'", "") if isinstance(part, str) else part for part in message)
    parts = [tf.convert_to_tensor(part) for part in (_MARKER, *plain)]
    text = [part if part.dtype == tf.string else tf.as_string(part) for part in parts]
    holds = condition if condition.shape.rank == 0 else tf.reduce_all(condition)
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=holds, data=[tf.strings.join(text)])]
    ):
        return tf.nest.map_structure(tf.identity, value)


@contextlib.contextmanager
def data_errors() -> Iterator[None]:
    """Raises again, as itself, a `DataError` that TensorFlow's runtime has wrapped in its own."""
    try:
        yield
    except tf.errors.OpError as error:
        if _MARKER not in error.message:
            raise
        raise DataError(message_of(error)) from None


def message_of(error: Exception) -> str:
    """What an op has said, without the trace of nodes and calls around that."""
    text = str(getattr(error, "message", error))
    before, marker, after = text.partition(_MARKER)
    if marker:
        first, *rest = after.splitlines()  # A user's traceback follows, indented.
        message = "\n".join([first, *itertools.takewhile(lambda x: x.startswith("    "), rest)])
        if before.endswith("["):
            return message.removesuffix("]")
        return message
    return text.partition("\n\t [[")[0].strip().rpartition("\n")[2]


def cpu_session(graph: tf.Graph, **options: Any) -> tf.compat.v1.Session:
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, **options)
    return tf.compat.v1.Session(graph=graph, config=config)
