"""Sends each batch to the device a step ahead, with its dense numbers in a few large tensors.

The batches pass through an iterator on the device, as under a `MirroredStrategy`. So the end of the
data, a new session and a hook that fetches the features all work as they do without it.
"""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from input_gen.training.estimator import internals
from input_gen.training.model_fns import ModelFn, call_input_fn, call_model_fn


class Prefetcher(tf.compat.v1.train.SessionRunHook):
    """It wraps a run's `input_fn` and its `model_fn`, and as a hook it starts the iterator.

    Args:
        device: `"cpu"` or `"gpu"`.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._initializers: list[tf.Operation] = []

    def input_fn(self, own: Callable[..., Any]) -> Callable[..., Any]:
        def sending(params: Any, config: Any, mode: str, input_context: Any = None) -> Any:
            batches = call_input_fn(own, params, config, mode, input_context)
            if not isinstance(batches, tf.data.Dataset):
                raise TypeError(
                    "prefetch_to_device needs an input_fn that returns a tf.data.Dataset, and not "
                    "its tensors. Return the dataset, or turn the option off."
                )
            self._packing = _Packing(batches.element_spec)
            packed = batches.map(self._packing.pack)
            if config.train_distribute:  # A strategy sends each replica's batches ahead itself.
                return packed
            host = tf.DeviceSpec.from_string(tf.constant(0).device)
            target = host.replace(device_type=self._device.upper(), device_index=0)
            batch, initializer = internals.sent_ahead(packed, host.to_string(), target.to_string())
            self._initializers = [initializer]
            return batch

        return sending

    def model_fn(self, own: ModelFn) -> ModelFn:
        def unpacking(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
            batch = self._packing.unpack(features)
            features, labels = batch if isinstance(batch, tuple) else (batch, None)
            return call_model_fn(own, features, labels, mode, params, config)

        return unpacking

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self._initializers)


class _Packing:
    """Joins the tensors that have one dtype and one shape of a row, along their first axis.

    Each copy to a GPU has a fixed cost, and a split along that axis copies nothing.
    """

    def __init__(self, structure: Any) -> None:
        self._structure = structure
        self._specs = tf.nest.flatten(structure)
        groups = collections.defaultdict(list)
        for place, spec in enumerate(self._specs):
            groups[_kind_of(spec) or place].append(place)
        self._groups = {str(number): own for number, own in enumerate(groups.values())}

    def pack(self, *batch: Any) -> dict[str, Any]:
        leaves = tf.nest.flatten(batch)
        packed = {}
        for key, places in self._groups.items():
            own = [leaves[place] for place in places]
            if len(own) == 1:
                packed[key] = own[0]
                continue
            packed[key] = tf.concat(own, axis=0)
            if None in self._rows(places):
                packed[f"{key} rows"] = tf.stack([tf.shape(each, tf.int64)[0] for each in own])
        return packed

    def unpack(self, packed: dict[str, Any]) -> Any:
        leaves = {}
        for key, places in self._groups.items():
            if len(places) == 1:
                leaves[places[0]] = packed[key]
                continue
            rows = packed.get(f"{key} rows", self._rows(places))
            for place, part in zip(places, tf.split(packed[key], rows), strict=True):
                part.set_shape(self._specs[place].shape)
                leaves[place] = part
        return tf.nest.pack_sequence_as(self._structure, [leaves[x] for x in sorted(leaves)])

    def _rows(self, places: list[int]) -> list[int | None]:
        return [self._specs[place].shape.as_list()[0] for place in places]


def _kind_of(spec: Any) -> tuple[Any, ...] | None:
    """What tensors must share to be joined, or `None` for one that travels by itself."""
    if not (isinstance(spec, tf.TensorSpec) and spec.shape.rank):
        return None
    is_number = spec.dtype.is_numpy_compatible and spec.dtype != tf.string
    if not (is_number and spec.shape[1:].is_fully_defined()):
        return None
    return spec.dtype, *spec.shape.as_list()[1:]
