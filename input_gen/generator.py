"""`InputGenerator`: the options that every backend takes, and the way from them to a dataset."""

from __future__ import annotations

import abc
import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import gin

from input_gen.arguments import call_with, parameters_of
from input_gen.batches import Batches, State
from input_gen.binding import (
    ATTRIBUTE,
    Binding,
    ChoosePin,
    binding_of,
    derived,
    given_transform_options,
    label_keys_of,
    reading_of,
    transform_options,
    weight_key_of,
    with_transforms,
)
from input_gen.engine.job import Job
from input_gen.engine.mixing.readers import reader_of
from input_gen.engine.placement import find_placement
from input_gen.engine.source import Input, Source
from input_gen.engine.steps.step import Step
from input_gen.engine.workers.pool import shared_pool
from input_gen.engine.workers.streams import Method, ReadParts
from input_gen.engine.workers.user_code import UserCode
from input_gen.errors import unknown, whole_number
from input_gen.formats.python.columns import ColumnReader, ColumnSource
from input_gen.formats.python.reader import Reader
from input_gen.formats.python.source import PythonSource
from input_gen.gin_bindings import SHARED_OPTIONS, bound_value
from input_gen.io.filesystems import is_local
from input_gen.io.storage import PathLike
from input_gen.io.stores.lookups import caching_lookups
from input_gen.lazy import eagerly, load_tensorflow, tf
from input_gen.modes import EVAL, PREDICT, TRAIN, as_mode
from input_gen.opening import (
    each_example,
    job_at_versions,
    open_input,
    preprocessors_of,
    request_specs,
    shapes_requests,
    transforms_of,
    with_specs,
)
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.specs.expected import Expected
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import Hidden, with_hidden
from input_gen.specs.resolve import resolve_for_a_model, resolve_schema
from input_gen.specs.schema import (
    FEATURES,
    LABELS,
    Schema,
    flatten_pair,
    stored_name,
)
from input_gen.specs.structure import SpecStructure, flatten_specs
from input_gen.tf.dataset import build
from input_gen.tf.preprocess import PreprocessFn
from input_gen.tf.resuming.resume import Resumer, record_unknown_data
from input_gen.tf.service import DataService
from input_gen.tf.serving import receive, refuse_python
from input_gen.tf.tensor2robot import Preprocessing
from input_gen.transforms.bucket import Bucket
from input_gen.transforms.nulls import KeepNulls, Reading
from input_gen.transforms.options import TransformOptions
from input_gen.transforms.pack import Pack
from input_gen.transforms.transform import Transform

_REMAINDERS = ("keep", "drop", "pad")
_NOT_FOR_WORKERS = (
    "transforms",
    "batching",
    "preprocess_fn",
    "service",
    ATTRIBUTE,
    "_pool",
    "_part_counts",
    "_starts_alike",
)
_Self = TypeVar("_Self", bound="InputGenerator")


@gin.configurable(module="input_gen")
class InputGenerator(abc.ABC):  # noqa: B024  Either of two methods will do.
    """Builds datasets and `input_fn`s from a data source and its feature specs.

    This is the base class of all generators, and every generator takes the options below. To read a
    format of your own, subclass it and implement `read_columns` or `read_examples`.

    Args:
        batch_size: The number of examples in one optimizer step. Synchronous replicas divide the
            batch among themselves.
        feature_spec: A `FeatureSpec`, or nested dicts of them, for the features to read. By default
            the specs are inferred from the data.
        label_spec: The specs of the labels, in the same form as `feature_spec`.
        label_keys: The keys to use as labels, without writing a `label_spec`. With a list the
            labels are a dict, and with a string they are a single tensor.
        transforms: Steps applied in order to the examples before batching: any of `Filter`,
            `Split`, `Sample`, `Map`, `PyMap`, `FlatMap`, `Windows` and `Join`, or a `Transform` of
            your own.
        batching: A `Bucket` or a `Pack`, to batch variable-length lists with less padding.
        preprocess_fn: A function that maps a batch's `(features, labels)` to a new pair. It also
            receives `mode` and a stateless random `seed` if it has parameters of those names.
        out_feature_spec: Specs that the features must match after preprocessing.
        out_label_spec: Specs that the labels must match after preprocessing.
        seed: The seed for the shuffle order and all random augmentation.
        shuffle: Whether to shuffle in training. Evaluation and prediction never shuffle.
        shuffle_buffer_size: The size of the shuffle buffer in examples, summed over all hosts. The
            default depends on the data.
        num_epochs: The number of passes in training. By default the data repeats forever.
        remainder: What to do with a final partial batch: `"keep"`, `"drop"` or `"pad"`. Padding
            adds the feature `example_mask`, which is 1 for real examples and 0 for padding. The
            default is `"keep"`, or `"pad"` on a TPU.
        cache: `True` caches decoded examples in memory. The path of a local folder caches them on
            disk.
        max_bad_records: How many bad records each host may skip in one pass before it raises an
            error. A record is bad if it cannot be decoded or does not match its specs.
        workers: The number of worker processes for Python code: a `PyMap`, an indexed data set, or
            a generator. With `None` there is one for each core. By default the code runs in the
            calling process. Its random numbers are the same either way.
        service: A `DataService`, to run the training input on remote workers.
        name: The name of this input in results and messages.
    """

    def __init__(
        self,
        *,
        batch_size: int = 32,
        feature_spec: SpecStructure | None = None,
        label_spec: SpecStructure | None = None,
        label_keys: str | Sequence[str] | None = None,
        transforms: Sequence[Step | Transform] | None = None,
        batching: Bucket | Pack | None = None,
        preprocess_fn: PreprocessFn | None = None,
        out_feature_spec: SpecStructure | None = None,
        out_label_spec: SpecStructure | None = None,
        seed: int = 0,
        shuffle: bool = True,
        shuffle_buffer_size: int | None = None,
        num_epochs: int | None = None,
        remainder: str | None = None,
        cache: bool | PathLike | None = False,
        max_bad_records: int = 0,
        workers: int | None = 0,
        service: DataService | None = None,
        name: str | None = None,
    ) -> None:
        size = whole_number("batch_size", batch_size, least=1)
        self.batch_size = batch_size if isinstance(batch_size, int) else size  # It may be marked.
        self.feature_spec = feature_spec
        self.label_spec = label_spec
        self.label_keys = label_keys
        self.preprocess_fn = preprocess_fn
        self.out_feature_spec = out_feature_spec
        self.out_label_spec = out_label_spec
        self.seed = whole_number("seed", seed, least=0)
        self.shuffle = shuffle is None or bool(shuffle)
        self.shuffle_buffer_size = shuffle_buffer_size
        self.num_epochs = num_epochs
        self.remainder = remainder
        self.cache = cache
        self.max_bad_records = whole_number("max_bad_records", max_bad_records, least=0)
        self.workers = None if workers is None else whole_number("workers", workers, least=0)
        self.service = service
        self.name = name
        self.transforms = transforms
        self.batching = batching
        gin_values = {name: bound_value(type(self), name) for name in SHARED_OPTIONS}
        self._binding = Binding(folder=os.getcwd(), gin_values=gin_values)
        self._pool = shared_pool() if self.workers != 0 else None  # So that its workers stay.
        self._part_counts: dict[tuple[str, str], dict[tuple[int, int], tuple[int, bool]]] = {}
        self._starts_alike: dict[str, bool] = {}
        _check_options(self)

    def read_examples(self, *args: Any, **kwargs: Any) -> Iterable[Any]:
        """Yields single examples, as `(features, labels)` or as features alone.

        Subclasses implement this method, or else `read_columns`. It must yield the same examples
        when it is called again with the same arguments. It receives each of the following arguments
        only if it declares a parameter of that name.

        Args:
            part: One of the items that `list_parts` returned.
            mode: `"train"`, `"eval"` or `"predict"`.
            shard: This host's `Shard`. A method that takes it must yield only that shard's
                examples.
            seed: The seed to use for any randomness.
        """
        raise NotImplementedError(f"{type(self).__name__} has read_columns, and no read_examples.")

    def read_columns(self, part: Any, start: int, stop: int) -> Any:
        """Returns the rows of a part from `start` up to `stop`, with an array for each column.

        Implement this method and `count_examples`, in place of `read_examples`, if any stretch of
        rows can be read. It is many times faster. It is called from any thread, and from several
        at once, and must return the same rows whenever it is called with the same arguments.

        Args:
            part: One of the items that `list_parts` returned, or `None` without that.
            start: The number of the first row within the part.
            stop: The number of the row after the last.

        Returns:
            A dict of NumPy or Arrow arrays, an Arrow record batch or table, or a DataFrame. It may
            also be a pair of those, for the features and the labels.
        """
        raise NotImplementedError(f"{type(self).__name__} has no read_columns.")

    def list_parts(self, *args: Any, **kwargs: Any) -> Sequence[Any] | None:
        """Returns the parts of the data, such as its files, or `None` if it has no parts.

        Overriding this method is optional, and an override may take `mode`. Each part must be
        finite, and is passed to `read_examples` or `read_columns`. Training then shuffles and
        interleaves the parts, and sharding and resuming can skip whole parts without reading them.
        """
        return None

    def count_examples(self, part: Any) -> int | None:
        """Returns the number of examples in one part, or `None` if that is unknown.

        `read_columns` needs this method. With `read_examples` it is optional, and without it a part
        is read in full when its size is needed.
        """
        return None

    @caching_lookups()
    def batches(
        self,
        mode: str,
        *,
        shard: Shard | None = None,
        start_step: int = 0,
        state: Mapping[str, Any] | None = None,
    ) -> Batches:
        """Returns an iterator of NumPy batches for one mode, for JAX, PyTorch or any other loop.

        They have the values of `create_dataset`. Text is an object array of `bytes`, and a sparse
        or ragged feature is a `Ragged`. The iterator's `state()` tells where it is, and `close()`
        stops it.

        Args:
            mode: `"train"`, `"eval"` or `"predict"`.
            shard: The shard to read. By default the batches have all the examples.
            start_step: The index of the first batch.
            state: What an earlier iterator's `state()` returned. The batches then go on exactly
                from there, on the same versions of any Delta or Iceberg tables.

        Raises:
            DataError: If the data or the options have changed so that `state` does not hold.
        """
        mode = as_mode(mode)
        placement = find_placement(mode, self.batch_size, None, shard=shard)
        whole_number("start_step", start_step, least=0)
        if state is None:
            job, versions = job_at_versions(self, mode, placement, {})
            return Batches(job, job.start_at(int(start_step)), versions)
        if start_step:
            raise ValueError("A state has its own step, so leave start_step out.")
        saved = State.of(state)
        job, versions = job_at_versions(self, mode, placement, saved.versions)
        return Batches(job, saved.start_in(job), versions)

    @caching_lookups()
    def create_dataset(
        self,
        mode: str,
        params: Mapping[str, Any] | None = None,
        *,
        shard: Shard | None = None,
        start_step: int = 0,
    ) -> tf.data.Dataset:
        """Returns a `tf.data.Dataset` of batches for one mode.

        Args:
            mode: `"train"`, `"eval"`, `"predict"` or a `ModeKeys` value.
            params: An Estimator's `params`. A `"batch_size"` entry overrides `batch_size`.
            shard: The shard to read. By default the dataset has all the examples.
            start_step: The index of the first batch, for resuming.

        Returns:
            A dataset of `(features, labels)`, or of features alone in predict mode.
        """
        mode = as_mode(mode)
        load_tensorflow()  # It decides who reads which filesystem.
        placement = find_placement(mode, self.batch_size, params, shard=shard)
        job = Job(open_input(self, mode).checked(), placement)
        return build(job, job.start_at(whole_number("start_step", start_step, least=0)))

    def create_dataset_input_fn(
        self,
        mode: str,
        *,
        data_start_step: int | None = None,
        batches_per_step: int = 1,
        resume: bool = True,
    ) -> Callable[..., tf.data.Dataset]:
        """Returns an `input_fn` for an Estimator.

        The `input_fn` works out which shard its host should read. In training, it also resumes at
        the batch that follows the latest checkpoint in the Estimator's model folder.

        Args:
            mode: `"train"`, `"eval"`, `"predict"` or a `ModeKeys` value.
            data_start_step: The global step at which training on this data began. By default it
                comes from the model folder, so that new data starts at its beginning and data seen
                before resumes where it stopped.
            batches_per_step: How many batches each replica consumes in one global step.
            resume: Whether training resumes where it stopped. Set it to `False` if the global step
                does not determine the position in the data, as when you filter the returned
                dataset.
        """
        own_mode = as_mode(mode)
        load_tensorflow()
        if data_start_step is not None:
            data_start_step = operator.index(data_start_step)
        whole_number("batches_per_step", batches_per_step, least=1)
        open_input(self, own_mode).checked()
        resumer = Resumer(data_start_step, shapes_requests(self))

        def input_fn(
            params: Any = None, config: Any = None, input_context: Any = None, mode: str = TRAIN
        ) -> Any:
            if isinstance(params, tf.distribute.InputContext):  # A strategy passes it first.
                params, input_context = None, params
            placement = find_placement(own_mode, self.batch_size, params, config, input_context)
            per_step = placement.batches_per_step * batches_per_step
            placement = dataclasses.replace(placement, batches_per_step=per_step)
            with caching_lookups():
                job = Job(open_input(self, own_mode).checked(), placement)
                return dataset_for(job, config, mode)

        def dataset_for(job: Job, config: Any, mode: str) -> tf.data.Dataset:
            if own_mode != TRAIN or config is None or not config.model_dir:
                return build(job)
            # An Estimator may also evaluate on a training input, which takes no step.
            is_training = mode == TRAIN
            if resume:
                return build(job, resumer.start(job, config.model_dir, records=is_training))
            if is_training and job.placement.shard.index == 0:
                record_unknown_data(config.model_dir, resumer.has_preprocess_fn)
            return build(job)

        return input_fn

    def create_serving_input_fn(self) -> Callable[[], Any]:
        """Returns a `serving_input_receiver_fn` for an Estimator's own exporters.

        The exported model takes serialized records as the input `examples`, and preprocesses them
        as this generator does in predict mode.
        """
        specs = request_specs(self, PREDICT)
        steps = preprocessors_of(self)

        def serving_input_fn() -> Any:
            requests = receive(
                specs, transforms_of(self), steps, weight_key_of(binding_of(self).model)
            )
            refuse_python(requests.features)
            # Its constructor would refuse nested features, and wrap a bare one in a dict.
            fields = (requests.features, {"examples": requests.examples}, None)
            return tf.estimator.export.ServingInputReceiver._make(fields)

        return serving_input_fn

    def for_model(self: _Self, model: Any) -> _Self:
        """Returns a copy of this generator that uses a `Model`'s specs and its `preprocess`.

        `train_eval`, `predict` and `export` call this method for you. Call it yourself when you
        pass `model.model_fn` to an Estimator. It also takes a model of Tensor2Robot's.
        """
        if not hasattr(model, "feature_spec"):
            if not hasattr(model, "preprocessor"):
                raise TypeError(f"for_model takes an input_gen.Model, but got {model!r:.80}.")
            model = Preprocessing(model.preprocessor)
        bound = with_specs(self, model.feature_spec, model.label_spec)
        bound = derived(bound, model=model, reading=None)
        reading = reading_of(model)
        # The user's own functions get the features as the specs have them.
        if not (preprocessors_of(bound) or given_transform_options(bound).reshapes):
            return derived(bound, reading=reading)
        if reading and model.reads_after_transforms and not (bound.preprocess_fn or bound.batching):
            return with_transforms(bound, transform_options(bound).then(KeepNulls(reading)))
        return bound

    def num_examples(self, mode: str) -> int | None:
        """Returns the number of examples in one pass over all shards, or `None` if unknown."""
        opened = open_input(self, as_mode(mode))
        # Packed rows are filled from other groups of examples if those are shuffled.
        is_packed = any(isinstance(each, Pack) for each in opened.source.origin.made_by)
        order = dataclasses.replace(opened.order, epochs=1) if is_packed else Order()
        return reader_of(opened.source, order).count()

    # The built-in formats override the next five. They are no part of the public interface.

    def make_source(self, mode: str) -> Input:
        if not _overrides(self, "read_columns"):
            return self._open_reader(mode)
        with eagerly():
            parts = call_with(self.list_parts, mode=mode)
            name = self.name or type(self).__name__
            listed = [None] if parts is None else list(parts)
            reader = ColumnReader(name, self.read_columns, listed, self.count_examples)
        return ColumnSource(reader, self._schema(mode, reader.describe), mode, self._inferred(mode))

    def make_source_with_hidden(self, mode: str, schema: Schema, hidden: Hidden) -> Input:
        # The same data, with more features beside those of its schema.
        wider = derived(
            self,
            feature_spec=with_hidden(schema.features, hidden),
            label_spec=schema.labels,
            label_keys=None,
            reading=None,
            model_specs=None,
        )
        return wider.make_source(mode)

    def describe_stored_data(self, mode: str, keys: Sequence[str]) -> Schema:
        # What the data holds, whatever the specs and transforms are. It may be just `keys`.
        unset = ("feature_spec", "label_spec", "label_keys", "expected", "reading", "model_specs")
        unbound = derived(with_transforms(self, TransformOptions()), **dict.fromkeys(unset))
        return unbound.make_source(mode).schema

    def with_table_versions(self, pin: ChoosePin) -> InputGenerator:
        # See `with_pins`. This leaves out the side tables.
        return self

    def member_generators(self) -> Mapping[str, InputGenerator]:
        return {}

    def _open_reader(self, mode: str, *, batched: bool = False) -> Source:
        name = self.name or type(self).__name__
        wanted = parameters_of(self.read_examples)
        with eagerly():
            listed = call_with(self.list_parts, mode=mode)
            parts = None if listed is None else list(listed)
        if (parts is None) == ("part" in wanted):
            raise TypeError(f"{name} needs both list_parts and read_examples(part), or neither.")
        counted = self._part_counts.setdefault((mode, repr(parts)), {})
        function = ReadParts(name, mode, Method(self, _NOT_FOR_WORKERS), wanted, parts)
        return self._read_by(function, count=self.count_examples, batched=batched, counted=counted)

    def _read_by(self, function: ReadParts, **options: Any) -> Source:
        code = UserCode(function.name, function, self.workers)
        reader = Reader(function, code, starts_alike=self._starts_alike, **options)
        mode = function.mode
        return PythonSource(reader, self._schema(mode, reader.describe), self._inferred(mode))

    def _inferred(self, mode: str) -> list[str]:
        """Those of the features and the labels whose specs are left to the data."""
        sides = []
        if self.feature_spec is None:
            sides.append(FEATURES)
        if mode != PREDICT and self.label_spec is None and self.label_keys is None:
            sides.append(LABELS)
        return sides

    def _schema(self, mode: str, describe_data: Callable[[], Schema]) -> Schema:
        """From the options, and for what they leave open, from the model folder or the data."""
        binding = self._binding
        if binding.expected:
            describe_data = functools.partial(self._as_expected, binding.expected, describe_data)
        resolve: Callable[..., Schema] = resolve_schema
        if binding.model_specs:
            resolve = functools.partial(resolve_for_a_model, binding.model_specs)
        specs = self.feature_spec, self.label_spec, self.label_keys
        schema = resolve(*specs, describe_data, wants_labels=mode != PREDICT)
        if binding.reading and isinstance(schema.features, Mapping):
            schema = _as_read(schema, binding.reading, is_inferred=self.feature_spec is None)
        if binding.expected:
            return binding.expected.applied_to(schema)
        return schema

    def _as_expected(self, expected: Expected, describe_data: Callable[[], Schema]) -> Schema:
        if self.feature_spec is not None:  # Only the labels are left to the data.
            expected = dataclasses.replace(expected, is_strict=False)
        keys = label_keys_of(self)
        given = flatten_pair(None, self.label_spec).items()
        asked = [*keys, *(spec.name or stored_name(path) for path, spec in given)]
        return expected.described(describe_data, asked)


class BuiltInGenerator(InputGenerator):
    """The base of those that make a `Source` of their own."""

    @abc.abstractmethod
    def make_source(self, mode: str) -> Input: ...

    def read_examples(self, mode: str = EVAL) -> Iterator[Any]:
        """Yields each example once as NumPy values, unshuffled and before `preprocess_fn`."""
        return each_example(self, as_mode(mode))


def _as_read(schema: Schema, reading: Reading, *, is_inferred: bool) -> Schema:
    def as_read(key: str, spec: FeatureSpec) -> FeatureSpec:
        if schema.paths[key][0] == FEATURES:
            return reading(spec, is_inferred)
        return spec

    return schema.map(as_read)


def _overrides(generator: InputGenerator, method: str) -> bool:
    return getattr(type(generator), method) is not getattr(InputGenerator, method)


def _check_options(generator: InputGenerator) -> None:
    if not any(_overrides(generator, x) for x in ("read_examples", "read_columns")):
        raise TypeError(
            f"{type(generator).__name__} is abstract: it needs read_examples or read_columns."
        )
    TransformOptions.of(generator.transforms, generator.batching)
    for option in ("feature_spec", "label_spec", "out_feature_spec", "out_label_spec"):
        flatten_specs(getattr(generator, option), option)
    for option in ("shuffle_buffer_size", "num_epochs"):
        if getattr(generator, option) is not None:
            whole_number(option, getattr(generator, option), least=1)
    if generator.remainder not in (None, *_REMAINDERS):
        raise ValueError(unknown("remainder", generator.remainder, _REMAINDERS))
    if not (generator.preprocess_fn is None or callable(generator.preprocess_fn)):
        raise TypeError(f"preprocess_fn must be a function, not {generator.preprocess_fn!r:.60}.")
    if not isinstance(generator.service, DataService | None):
        raise TypeError(f"service must be a DataService('host:port'), not {generator.service!r}.")
    cache = generator.cache
    if not isinstance(cache, bool | None) and not is_local(os.fspath(cache)):
        raise ValueError(f"cache must be True or a folder on a local disk, not {cache!r}.")
