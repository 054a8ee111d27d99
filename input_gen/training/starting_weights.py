"""The weights that a new run starts from: a warm start's, and those that `network()` sets."""

import itertools
import re
from typing import Any

import tensorflow as tf

from input_gen.training.estimator import internals
from input_gen.training.variables import copies_of

_v1 = tf.compat.v1
_GRADIENT_OP = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")


class WarmStatistics(tf.compat.v1.train.SessionRunHook):
    """Warm-starts what the Estimator leaves out: frozen layers, and batch norm's statistics.

    Args:
        settings: A checkpoint, or `WarmStartSettings`.
    """

    def __init__(self, settings: Any) -> None:
        self._checkpoint = getattr(settings, "ckpt_to_initialize_from", settings)
        self._pattern = getattr(settings, "vars_to_warm_start", ".*")
        self._renamed = getattr(settings, "var_name_to_prev_var_name", None) or {}

    def begin(self) -> None:
        if not isinstance(self._pattern, str):  # A list names exactly what is wanted.
            return
        # An optimizer makes its variables after the gradients, and it should start afresh.
        names = (op.name for op in _v1.get_default_graph().get_operations())
        of_model = set(itertools.takewhile(lambda name: not _GRADIENT_OP.search(name), names))
        others = {_name(x) for x in (*_v1.trainable_variables(), _v1.train.get_global_step())}
        saved = dict(tf.train.list_variables(self._checkpoint))
        wanted = {}
        for variable in _v1.global_variables(self._pattern):
            name = _name(variable)
            source = self._renamed.get(name, name)
            if (
                name in of_model
                and name not in others
                and saved.get(source) == list(variable.shape)
            ):
                wanted[source] = variable
        if wanted:
            _v1.train.init_from_checkpoint(self._checkpoint, wanted)


class KerasSession(tf.compat.v1.Session):
    """The session that Keras uses while a network is made.

    In a graph, `set_weights` and `load_weights` assign in the default session. Training has a
    session of its own, which would start from the initializers.
    """

    def __init__(self) -> None:
        config = _v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
        super().__init__(config=config)
        self._was_used = False

    def run(self, *args: Any, **options: Any) -> Any:
        self._was_used = True
        return super().run(*args, **options)

    def scaffold(self) -> Any:
        """A scaffold that starts a new run with the values that were set here, if any were."""
        if not self._was_used:
            return None
        variables = _v1.global_variables()
        are_set = self.run([_v1.is_variable_initialized(copies_of(x)[0]) for x in variables])
        variables = list(itertools.compress(variables, are_set))
        values = self.run([copies_of(x)[0] for x in variables])
        initializers = [internals.own_initializer(x) for x in variables]

        def start(_: Any, session: Any) -> None:
            for variable, value, initializer in zip(variables, values, initializers, strict=True):
                if (
                    internals.own_initializer(variable) is initializer
                ):  # A warm start replaces it, and wins.
                    for copy in copies_of(variable):
                        session.run(copy.initializer, {copy.initializer.inputs[1]: value})

        return _v1.train.Scaffold(init_fn=start)


def _name(variable: tf.Variable) -> str:
    return str(variable.name).rpartition(":")[0]
