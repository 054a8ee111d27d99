"""Every way to the same classes, beginning with a package that imports TensorFlow by itself."""

# ruff: noqa: E402, I001
import sys

assert "tensorflow" not in sys.modules  # So its environment variables can still be set.
from tensorflow_estimator.python.estimator import estimator as source

import tensorflow as tf
import tensorflow.compat.v1.estimator
import tensorflow.estimator.export
import tensorflow.python.estimator.estimator_lib as estimator_lib
import tensorflow_estimator
from tensorflow import estimator
from tensorflow.compat.v1.estimator import Estimator as EstimatorV1
from tensorflow.compat.v1.estimator.tpu import TPUEstimator
from tensorflow.compat.v2.estimator import Estimator as EstimatorV2
from tensorflow.python.estimator import keras, training
from tensorflow.python.estimator.estimator import _load_global_step_from_checkpoint_dir
from tensorflow.python.estimator.inputs.queues import feeding_functions
from tensorflow.python.tpu import async_checkpoint, tpu_config, tpu_estimator
from tensorflow.python.training import training_ops

assert estimator.Estimator is EstimatorV2 is source.EstimatorV2 is tf.estimator.Estimator
assert EstimatorV1 is source.Estimator is tensorflow.compat.v1.estimator.Estimator
assert estimator_lib.Estimator is EstimatorV1
assert tensorflow_estimator.estimator.TrainSpec is training.TrainSpec
assert TPUEstimator is tpu_estimator.TPUEstimator
assert tpu_config.TPUConfig is tf.compat.v1.estimator.tpu.TPUConfig
assert issubclass(async_checkpoint.AsyncCheckpointSaverHook, tf.estimator.CheckpointSaverHook)
assert keras.model_to_estimator and feeding_functions._enqueue_data and training_ops.apply_adam
assert _load_global_step_from_checkpoint_dir("nowhere") == 0
assert tensorflow.estimator.export.ServingInputReceiver
assert tf.compat.v1.data.experimental.CheckpointInputPipelineHook
assert not hasattr(tf, "contrib")
assert not {"input_gen", "gin"} & sys.modules.keys()
print(__name__, sys.argv[1:])
