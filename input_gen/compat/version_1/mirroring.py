"""Lets a mirrored strategy name more GPUs than the host has, as programs did for their defaults.

Soft placement then puts several replicas on one device. Today's collective ops would wait there
for ever, for the devices that are missing.
"""

import functools
from typing import Any

import tensorflow as tf


def restore() -> None:
    strategy = tf.compat.v1.distribute.MirroredStrategy
    usual = strategy.__init__

    @functools.wraps(usual)
    def __init__(self: Any, devices: Any = None, cross_device_ops: Any = None) -> None:
        if cross_device_ops is None and any(map(_is_a_missing_gpu, devices or ())):
            cross_device_ops = tf.distribute.ReductionToOneDevice()
        usual(self, devices, cross_device_ops)

    strategy.__init__ = __init__


def _is_a_missing_gpu(device: Any) -> bool:
    spec = tf.DeviceSpec.from_string(getattr(device, "name", device))
    gpus = tf.config.get_visible_devices("GPU")
    return spec.device_type == "GPU" and (spec.device_index or 0) >= len(gpus)
