"""Spares the tests' processes some work of TensorFlow's that no test looks at.

A test that starts a new interpreter still has it all.
"""

import gc
import types

from tensorflow.python.framework import graph_io
from tensorflow.python.util import tf_stack


def spare_stack_traces():
    """Each op notes the stack that made it, which under pytest is deep. One will do for all."""
    stack = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda *_, **__: stack


def spare_collections_and_printing():
    gc.freeze()  # Else every full collection walks all of TensorFlow.
    gc.set_threshold(50_000)
    # Each `train()` writes graph.pbtxt. Protobuf's compiled printer is far faster than its Python.
    graph_io.text_format = types.SimpleNamespace(MessageToString=lambda graph, **_: str(graph))
