"""`tf.contrib.predictor`: a session with named inputs and outputs, which is called with a dict."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow.compat.v1 as tf

_DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


@dataclasses.dataclass(eq=False)
class Predictor:
    graph: Any
    session: Any
    feed_tensors: dict[str, Any]
    fetch_tensors: dict[str, Any]

    def __call__(self, input_dict: Mapping[str, Any]) -> Any:
        unknown = input_dict.keys() - self.feed_tensors.keys()
        if unknown:
            raise ValueError(f"The inputs are {sorted(self.feed_tensors)}, not {sorted(unknown)}.")
        fed = {self.feed_tensors[key]: x for key, x in input_dict.items() if x is not None}
        return self.session.run(self.fetch_tensors, fed)


def from_saved_model(
    export_dir: Any,
    signature_def_key: str | None = None,
    signature_def: Any = None,
    input_names: Mapping[str, str] | None = None,
    output_names: Mapping[str, str] | None = None,
    tags: str | None = None,
    graph: Any = None,
    config: Any = None,
) -> Predictor:
    ways = [each for each in (signature_def_key, signature_def, input_names) if each is not None]
    if len(ways) > 1 or (input_names is None) != (output_names is None):
        raise ValueError("Give a signature_def_key, a signature_def, or both dicts of names.")
    with (graph or tf.Graph()).as_default() as graph:
        session = tf.Session(config=config)
        loaded = tf.saved_model.load(session, (tags or "serve").split(","), export_dir)
    if input_names is not None and output_names is not None:
        return _predictor(graph, session, input_names, output_names)
    if signature_def is None:
        key = signature_def_key or _DEFAULT
        signatures = loaded.signature_def
        names = (name for name in (key, f"default_input_alternative:{key}") if name in signatures)
        name = next(names, None)
        if name is None:
            raise ValueError(f"The signatures are {sorted(signatures)}, not {key!r}.")
        signature_def = signatures[name]
    return _predictor(graph, session, signature_def.inputs, signature_def.outputs)


def from_estimator(
    estimator: Any,
    serving_input_receiver_fn: Any,
    output_key: str | None = None,
    graph: Any = None,
    config: Any = None,
) -> Predictor:
    with (graph or tf.Graph()).as_default() as graph:
        receiver = serving_input_receiver_fn()
        mode = tf.estimator.ModeKeys.PREDICT
        outputs = estimator.model_fn(receiver.features, None, mode, estimator.config).export_outputs
        signature = outputs[output_key or _DEFAULT].as_signature_def(receiver.receiver_tensors)
        creator = tf.train.ChiefSessionCreator(config=config, checkpoint_dir=estimator.model_dir)
        session = tf.train.MonitoredSession(creator)
    return _predictor(graph, session, signature.inputs, signature.outputs)


def _predictor(graph: Any, session: Any, *both: Mapping[str, Any]) -> Predictor:
    """The inputs and the outputs are names of tensors, or things that have such a `name`."""
    inputs, outputs = (
        {key: graph.get_tensor_by_name(getattr(x, "name", x)) for key, x in each.items()}
        for each in both
    )
    return Predictor(graph, session, inputs, outputs)
