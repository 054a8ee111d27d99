"""Where each name of TensorFlow 1.15's `tf.contrib` is now.

A name is listed only if it takes the same arguments, has the same defaults, and makes variables of
the same names. Where its successor differs, it points at an adapter in this package.
"""

_V1 = "tensorflow.compat.v1:"
_PRIVATE = "tensorflow.python"
_ESTIMATOR = "tensorflow_estimator.python.estimator"
_CONTRIB = "tensorflow.contrib"

NAMES: dict[str, str] = {}
"""From a path within `tf.contrib` to `module:attribute`, or to a module."""

WHOLE = {
    "keras": "tensorflow.compat.v1.keras",
    "slim": "tf_slim",
    "losses": "tf_slim.losses",
    "metrics": "tf_slim.metrics",
    "framework.nest": f"{_PRIVATE}.util.nest",
}
"""The parts that also have every name of some module."""


def _add(part: str, prefix: str, names: str) -> None:
    """Each name is `old`, or `old=new`. Its place is the prefix and the new name."""
    for old, _, new in (each.partition("=") for each in names.split()):
        NAMES[f"{part}.{old}"] = prefix + (new or old)


def _also_within(part: str, package: str, modules: str) -> None:
    """Programs also import a part's names from the files that defined them."""
    NAMES.update({f"{part}.{package}{each}": f"{_CONTRIB}.{part}" for each in modules.split()})


_add("tpu", f"{_V1}estimator.tpu.", "InputPipelineConfig RunConfig TPUConfig")
_add("tpu", f"{_V1}estimator.tpu.", "TPUEstimator TPUEstimatorSpec")
_add(
    "tpu",
    f"{_V1}tpu.",
    """CrossShardOptimizer batch_parallel bfloat16_scope core cross_replica_sum initialize_system
    outside_compilation replicate rewrite shard shutdown_system""",
)
_add("tpu", f"{_V1}tpu.experimental.", "DeviceAssignment Topology")
_add("tpu", f"{_PRIVATE}.tpu.async_checkpoint:", "AsyncCheckpointSaverHook")
_add("tpu", f"{_PRIVATE}.tpu.training_loop:", "repeat while_loop")
_add("tpu", f"{_ESTIMATOR}.tpu.tpu_estimator:", "export_estimator_savedmodel")
_add("tpu.python.tpu", f"{_ESTIMATOR}.tpu.", "tpu_config tpu_context tpu_estimator")
_add(
    "tpu.python.tpu",
    f"{_PRIVATE}.tpu.",
    """async_checkpoint bfloat16 device_assignment topology tpu tpu_feed tpu_function tpu_optimizer
    training_loop""",
)
_add("tpu.python.ops", f"{_PRIVATE}.tpu.ops.", "tpu_ops")

_add(
    "cluster_resolver",
    f"{_V1}distribute.cluster_resolver.",
    """ClusterResolver GCEClusterResolver KubernetesClusterResolver SimpleClusterResolver
    TFConfigClusterResolver TPUClusterResolver UnionClusterResolver=UnionResolver""",
)
_also_within("cluster_resolver", "python.training.", "cluster_resolver tpu_cluster_resolver")

_add(
    "data",
    f"{_V1}data.experimental.",
    """AUTOTUNE CheckpointInputPipelineHook Counter CsvDataset Optional RandomDataset Reducer
    SqlDataset TFRecordWriter bucket_by_sequence_length choose_from_datasets copy_to_device
    dense_to_sparse_batch enumerate_dataset get_next_as_optional get_single_element group_by_reducer
    group_by_window ignore_errors make_batched_features_dataset make_csv_dataset
    make_saveable_from_iterator map_and_batch parallel_interleave parse_example_dataset
    prefetch_to_device rejection_resample sample_from_datasets scan shuffle_and_repeat unbatch
    unique""",
)
_add("data", ".adapters:", "batch_and_drop_remainder padded_batch_and_drop_remainder")
_add("data", ".adapters:", "sloppy_interleave")
_also_within("data", "python.ops.", "batching error_ops grouping interleave_ops shuffle_ops")

_add(
    "layers",
    "tf_slim:",
    """GDN OPTIMIZER_CLS_NAMES OPTIMIZER_SUMMARIES RevBlock apply_regularization avg_pool2d
    avg_pool3d batch_norm bias_add conv1d conv2d conv2d_in_plane conv2d_transpose conv3d
    conv3d_transpose convolution convolution1d convolution2d convolution2d_in_plane
    convolution2d_transpose convolution3d convolution3d_transpose dense_to_sparse dropout elu
    flatten fully_connected gdn group_norm images_to_sequence instance_norm l1_l2_regularizer
    l1_regularizer l2_regularizer layer_norm linear max_pool2d max_pool3d maxout one_hot_encoding
    optimize_loss recompute_grad relu relu6 repeat rev_block scale_gradient separable_conv2d
    separable_convolution2d sequence_to_images softmax spatial_softmax stack sum_regularizer
    summarize_activation summarize_activations summarize_collection summarize_tensor
    summarize_tensors unit_norm variance_scaling_initializer xavier_initializer
    xavier_initializer_conv2d""",
)
for _part in ("layers", "slim"):
    _add(_part, ".adapters:", "embed_sequence safe_embedding_lookup_sparse")
WHOLE["layers.python.layers"] = f"{_CONTRIB}.layers"
_add(
    "layers.python.layers",
    "tf_slim.layers.",
    "initializers layers normalization optimizers regularizers summaries utils",
)

_add(
    "framework",
    "tf_slim:",
    """VariableDeviceChooser add_arg_scope add_model_variable arg_scope arg_scoped_arguments
    assert_global_step assert_or_get_global_step assign_from_checkpoint assign_from_checkpoint_fn
    assign_from_values assign_from_values_fn create_global_step current_arg_scope filter_variables
    get_global_step get_local_variables get_model_variables get_or_create_global_step
    get_trainable_variables get_unique_variable get_variable_full_name get_variables
    get_variables_by_name get_variables_by_suffix get_variables_to_restore global_variable
    has_arg_scope local_variable model_variable variable""",
)
_add("framework", _V1, "TensorSpec argsort assert_same_float_dtype assert_scalar is_tensor sort")
_add("framework", _V1, "convert_to_tensor_or_sparse_tensor")
_add("framework", ".adapters:", "get_name_scope init_from_checkpoint list_variables")
_add("framework", ".adapters:", "load_checkpoint load_variable")
_add("framework", f"{_PRIVATE}.framework.ops:", "prepend_name_scope strip_name_scope")
_add("framework", f"{_PRIVATE}.framework.smart_cond:", "smart_case smart_cond smart_constant_value")
_add("framework", f"{_PRIVATE}.framework.tensor_spec:", "BoundedTensorSpec")
_add("framework", f"{_PRIVATE}.util.deprecation:", "deprecated deprecated_args")
_add("framework.nest", f"{_PRIVATE}.util.nest:", "is_sequence=is_nested")
WHOLE["framework.python.ops"] = f"{_CONTRIB}.framework"
_add("framework.python.ops", "tf_slim.ops.", "variables")
_also_within("framework", "python.framework.", "checkpoint_utils")

_NETS = "alexnet inception overfeat resnet_utils resnet_v1 resnet_v2 vgg"
_add("slim.nets", "tf_slim.nets.", _NETS)
_add("slim.python.slim.nets", "tf_slim.nets.", f"{_NETS} inception_v1 inception_v2 inception_v3")
_add("slim.python.slim", "tf_slim.", "evaluation learning model_analyzer queues summaries")
_add(
    "slim.python.slim.data",
    "tf_slim.data.",
    """data_decoder data_provider dataset dataset_data_provider parallel_reader prefetch_queue
    tfexample_decoder""",
)

_add("training", ".hparams:", "HParams parse_values")
_add(
    "training",
    "tf_slim.training.evaluation:",
    """StopAfterNEvalsHook SummaryAtEndHook checkpoints_iterator evaluate_once evaluate_repeatedly
    get_or_create_eval_step wait_for_new_checkpoint""",
)
_add(
    "training",
    "tf_slim.training.training:",
    """add_gradients_summaries clip_gradient_norms clip_gradient_norms_fn create_train_op
    multiply_gradients train""",
)
_also_within("training", "python.training.", "evaluation hparam training")

_add("estimator", f"{_V1}estimator.", "add_metrics")
_add(
    "estimator",
    f"{_V1}estimator.experimental.",
    """InMemoryEvaluatorHook build_raw_supervised_input_receiver_fn call_logit_fn
    dnn_logit_fn_builder linear_logit_fn_builder make_early_stopping_hook stop_if_higher_hook
    stop_if_lower_hook stop_if_no_decrease_hook stop_if_no_increase_hook""",
)
_add("estimator", ".adapters:", "binary_classification_head multi_class_head regression_head")
_add("estimator", ".optimizers:", "clip_gradients_by_norm")

_add(
    "lookup",
    f"{_PRIVATE}.ops.lookup_ops:",
    """FastHashSpec HasherSpec IdTableWithHashBuckets KeyValueTensorInitializer LookupInterface
    MutableDenseHashTable=DenseHashTable MutableHashTable StrongHashSpec TextFileIdTableInitializer
    TextFileIndex TextFileInitializer TextFileStringTableInitializer index_table_from_file
    index_to_string_table_from_file""",
)
_add("lookup", ".adapters:", "HashTable index_table_from_tensor index_to_string_table_from_tensor")
_add("lookup", ".adapters:", "index_to_string string_to_index")
_also_within("lookup", "", "lookup_ops")

_add("metrics", f"{_V1}sets.", "set_difference set_intersection set_size set_union")
_add("metrics", _V1, "confusion_matrix")
_also_within("metrics", "python.ops.", "metric_ops")

_add(
    "opt",
    ".optimizers:",
    """AdamWOptimizer DecoupledWeightDecayExtension LazyAdamOptimizer MomentumWOptimizer
    MovingAverageOptimizer extend_with_decoupled_weight_decay""",
)
_also_within(
    "opt",
    "python.training.",
    "lazy_adam_optimizer moving_average_optimizer weight_decay_optimizers",
)

_add("predictor", ".predictor:", "from_estimator from_saved_model")
_also_within("predictor", "", "predictor_factories")

_add(
    "rnn",
    f"{_V1}nn.rnn_cell.",
    """BasicLSTMCell BasicRNNCell DeviceWrapper DropoutWrapper GRUCell LSTMCell LSTMStateTuple
    MultiRNNCell RNNCell ResidualWrapper""",
)
_add("rnn", f"{_V1}nn.", "static_bidirectional_rnn static_rnn static_state_saving_rnn")
_add("rnn", ".cells:", "GRUBlockCell GRUBlockCellV2 LSTMBlockCell LayerNormBasicLSTMCell")
_add("rnn", ".cells:", "LayerRNNCell=LayerCell OutputProjectionWrapper")
_add(
    "rnn",
    ".sequences:",
    """FusedRNNCell FusedRNNCellAdaptor LSTMBlockFusedCell TimeReversedFusedRNN
    stack_bidirectional_dynamic_rnn stack_bidirectional_rnn""",
)
_also_within("rnn", "python.ops.", "core_rnn_cell fused_rnn_cell gru_ops lstm_ops rnn rnn_cell")

_add(
    "crf",
    ".crf:",
    """crf_binary_score crf_decode crf_log_likelihood crf_log_norm crf_multitag_sequence_score
    crf_sequence_score crf_unary_score viterbi_decode""",
)
_also_within("crf", "python.ops.", "crf")

_add(
    "seq2seq",
    ".seq2seq.helpers:",
    """CustomHelper GreedyEmbeddingHelper Helper InferenceHelper SampleEmbeddingHelper
    ScheduledEmbeddingTrainingHelper ScheduledOutputTrainingHelper TrainingHelper""",
)
_add(
    "seq2seq",
    ".seq2seq.decoding:",
    "BasicDecoder BasicDecoderOutput Decoder dynamic_decode sequence_loss",
)
_add(
    "seq2seq",
    ".seq2seq.mechanisms:",
    """AttentionMechanism BahdanauAttention BahdanauMonotonicAttention LuongAttention
    LuongMonotonicAttention hardmax monotonic_attention safe_cumprod""",
)
_add("seq2seq", ".seq2seq.attention:", "AttentionWrapper AttentionWrapperState")
_add(
    "seq2seq",
    ".seq2seq.beam_search:",
    """BeamSearchDecoder BeamSearchDecoderOutput BeamSearchDecoderState
    FinalBeamSearchDecoderOutput gather_tree tile_batch""",
)
_also_within(
    "seq2seq",
    "python.ops.",
    "basic_decoder beam_search_decoder beam_search_ops decoder helper loss",
)
_WRAPPERS = "seq2seq.python.ops.attention_wrapper"
WHOLE[_WRAPPERS] = f"{_CONTRIB}.seq2seq"
_add(_WRAPPERS, ".seq2seq.mechanisms:", "_BaseAttentionMechanism")
_add(_WRAPPERS, ".seq2seq.attention:", "_compute_attention")

_add(
    "summary",
    f"{_PRIVATE}.ops.summary_ops_v2:",
    """all_summary_ops=all_v2_summary_ops always_record_summaries create_file_writer histogram image
    audio flush never_record_summaries record_summaries_every_n_global_steps scalar
    should_record_summaries summary_writer_initializer_op""",
)

_add(
    "distribute",
    f"{_V1}distribute.",
    """CrossDeviceOps DistributionStrategy=Strategy OneDeviceStrategy ReplicaContext
    get_distribution_strategy=get_strategy get_loss_reduction get_replica_context get_strategy
    has_distribution_strategy=has_strategy has_strategy in_cross_replica_context""",
)
_add("distribute", ".runs:", "AllReduceCrossDeviceOps MirroredStrategy")
_add("learn", ".adapters:", "ModeKeys")
_add("learn", ".runs:", "RunConfig")
_add("learn.monitors", ".runs:", "replace_monitors_with_hooks")

_add(
    "image",
    ".images:",
    """angles_to_projective_transforms rotate transform translate
    translations_to_projective_transforms""",
)
_also_within("image", "python.ops.", "image_ops")
_add(
    "eager",
    _V1,
    """GradientTape TensorSpec custom_gradient enable_eager_execution executing_eagerly
    in_eager_mode=executing_eagerly py_func=py_function Checkpoint=train.Checkpoint""",
)
_add("eager", f"{_PRIVATE}.ops.template:", "make_template=make_template_internal")
_add("eager", f"{_PRIVATE}.eager.context:", "num_gpus")
_add("eager", f"{_PRIVATE}.ops.resource_variable_ops:", "Variable=ResourceVariable")
_add("eager", f"{_PRIVATE}.ops.variable_scope:", "EagerVariableStore")
_add(
    "eager",
    f"{_PRIVATE}.eager.backprop:",
    """gradients_function implicit_gradients=implicit_grad
    implicit_value_and_gradients=implicit_val_and_grad
    value_and_gradients_function=val_and_grad_function""",
)
_also_within("eager", "python.", "tfe")
_add(
    "signal",
    f"{_V1}signal.",
    """frame hamming_window hann_window inverse_stft inverse_stft_window_fn
    linear_to_mel_weight_matrix mfccs_from_log_mel_spectrograms overlap_and_add stft""",
)
_add(
    "stateless",
    f"{_V1}random.stateless_",
    """stateless_multinomial=multinomial stateless_random_normal=normal
    stateless_random_uniform=uniform stateless_truncated_normal=truncated_normal""",
)
_add("compiler.jit", f"{_V1}xla.experimental.", "experimental_jit_scope=jit_scope")
_add("checkpoint", f"{_V1}train.", "CheckpointManager")
_add("checkpoint", f"{_PRIVATE}.trackable.data_structures:", "List Mapping NoDependency")
_add("nn", f"{_V1}nn.", "conv1d_transpose")
_add("nn", f"{_PRIVATE}.ops.nn_ops:", "nth_element")
_add("staging", f"{_PRIVATE}.ops.data_flow_ops:", "StagingArea")
_add("tensorboard.plugins", "tensorboard.plugins.", "projector")
_add("util", _V1, "make_ndarray make_tensor_proto constant_value=get_static_value")

SUCCESSORS = {
    "cudnn_rnn": "tf.keras.layers.CuDNNLSTM or CuDNNGRU",
    "distribute": "tf.distribute",
    "distributions": "tf.distributions",
    "eager": "tf.enable_eager_execution and tf.GradientTape",
    "learn": "tf.estimator",
    "mixed_precision": "tf.train.experimental.MixedPrecisionLossScaleOptimizer",
    "rnn": "tf.nn.rnn_cell and tf.keras.layers",
}
"""For the error about a name that is not supplied: where the like of its part went."""
