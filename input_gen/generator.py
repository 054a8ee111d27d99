"""`InputGenerator`: the options that every backend takes, and the way from them to a dataset."""

from __future__ import annotations

import abc
import copy
import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import gin

from input_gen.base.arguments import call_with, parameters_of
from input_gen.base.errors import unknown, whole_number
from input_gen.base.filesystems import is_local
from input_gen.base.lazy import load_tensorflow, tf
from input_gen.base.modes import PREDICT, TRAIN, as_mode
from input_gen.base.storage import PathLike, as_path
from input_gen.base.stores.lookups import caching_lookups
from input_gen.formats.tables.logged import Pin
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.pipeline.bindings import SHARED_OPTIONS, binding_of
from input_gen.pipeline.dataset import build
from input_gen.pipeline.iterator import Batches, State
from input_gen.pipeline.job import Job, Opened
from input_gen.pipeline.mix import reader_of
from input_gen.pipeline.placement import Placement, find_placement
from input_gen.pipeline.preprocess import PreprocessFn, Preprocessor
from input_gen.pipeline.resume import Resumer, record_unknown_data
from input_gen.pipeline.service import DataService
from input_gen.pipeline.serving import receive, refuse_python
from input_gen.runtime.graphs import eagerly
from input_gen.sources.python import PythonSource
from input_gen.sources.python_reader import Reader
from input_gen.sources.source import Input, Source
from input_gen.specs.expected import Expected
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import PASSED, UNSEEN, Hidden, with_hidden
from input_gen.specs.resolve import resolve_for_a_model, resolve_schema, stored_as
from input_gen.specs.schema import (
    FEATURES,
    LABELS,
    Schema,
    Specs,
    flatten_pair,
    stored_name,
    unflatten_pair,
)
from input_gen.specs.structure import SpecStructure, flatten_specs
from input_gen.stages.cache import Cache, Kept
from input_gen.stages.hold_classes import held_to
from input_gen.stages.options import TransformOptions
from input_gen.stages.select import SkipBadRecords
from input_gen.stages.transform_list import TransformList
from input_gen.transforms.bucket import Bucket
from input_gen.transforms.joined import AsLabels, AsPassed
from input_gen.transforms.nulls import KeepNulls, Reading, by_name, copy_name, hidden_copies
from input_gen.transforms.pack import Pack
from input_gen.transforms.transform import Lookup, Transform
from input_gen.workers.pool import shared_pool
from input_gen.workers.streams import Method, ReadParts
from input_gen.workers.user_code import UserCode

ChoosePin = Callable[[Any, Any], Pin]
"""From a table's `Snapshots`, and the `version` that its generator was given, to what is read."""

_REMAINDERS = ("keep", "drop", "pad")
_NOT_FOR_WORKERS = (
    *("transforms", "batching", "preprocess_fn", "service", "_original_options", "_passed"),
    *("_model", "_reading", "_expected", "_bindings", "_kept", "_pool", "_part_counts"),
    *("_model_specs", "_pinned", "_starts_alike"),
)
_Self = TypeVar("_Self", bound="InputGenerator")


@gin.configurable(module="input_gen")
class InputGenerator(abc.ABC):
    """Builds datasets and `input_fn`s from a data source and its feature specs.

    This is the base class of all generators, and every generator takes the options below. To read a
    format of your own, subclass it and implement `read_examples`.

    Args:
        batch_size: The number of examples in one optimizer step. Synchronous replicas divide the
            batch among themselves.
        feature_spec: A `FeatureSpec`, or nested dicts of them, for the features to read. By default
            the specs are inferred from the data.
        label_spec: The specs of the labels, in the same form as `feature_spec`.
        label_keys: The keys to use as labels, without writing a `label_spec`. With a list the
            labels are a dict, and with a string they are a single tensor.
        transforms: Steps applied in order to the examples before batching: any of `Filter`,
            `Split`, `Sample`, `Map`, `PyMap`, `FlatMap`, `Windows` and `Join`.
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
        transforms: Sequence[Transform] | None = None,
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
        self.feature_spec, self.label_spec, self.label_keys = feature_spec, label_spec, label_keys
        self.preprocess_fn = preprocess_fn
        self.out_feature_spec, self.out_label_spec = out_feature_spec, out_label_spec
        self.seed = whole_number("seed", seed, least=0)
        self.shuffle = shuffle is None or bool(shuffle)
        self.shuffle_buffer_size = shuffle_buffer_size
        self.num_epochs, self.remainder, self.cache = num_epochs, remainder, cache
        self.max_bad_records = whole_number("max_bad_records", max_bad_records, least=0)
        self.workers = None if workers is None else whole_number("workers", workers, least=0)
        self.service, self.name = service, name
        self.transforms, self.batching = transforms, batching
        self._original_options: TransformOptions | None = None  # Where a copy has other ones.
        self._transform_seed: int | None = None  # That of a mixture's member.
        self._passed: Specs = {}  # What `predict` copies from its input to its output.
        self._model: Any = None
        self._reading: Reading | None = None  # How that model wants each feature read.
        self._expected: Expected | None = None  # What a model folder holds this data to.
        self._folder = os.getcwd()  # Relative paths count from here, whatever `chdir` comes later.
        self._bindings = {name: binding_of(type(self), name) for name in SHARED_OPTIONS}
        self._kept = Kept()
        self._pool = shared_pool() if self.workers != 0 else None  # So that its workers stay.
        self._part_counts: dict[tuple[str, str], dict[tuple[int, int], tuple[int, bool]]] = {}
        self._starts_alike: dict[str, bool] = {}
        # A model's specs, which a `PyMap` is to meet.
        self._model_specs: tuple[Any, Any] | None = None
        self._pinned: Opened | None = None
        _check_options(self)

    @abc.abstractmethod
    def read_examples(self, *args: Any, **kwargs: Any) -> Iterable[Any]:
        """Yields single examples, as `(features, labels)` or as features alone.

        Subclasses implement this method. It must yield the same examples when it is called again
        with the same arguments. It receives each of the following arguments only if it declares a
        parameter of that name.

        Args:
            part: One of the items that `list_parts` returned.
            mode: `"train"`, `"eval"` or `"predict"`.
            shard: This host's `Shard`. A method that takes it must yield only that shard's
                examples.
            seed: The seed to use for any randomness.
        """

    def list_parts(self, *args: Any, **kwargs: Any) -> Sequence[Any] | None:
        """Returns the parts of the data, such as its files, or `None` if it has no parts.

        Overriding this method is optional, and an override may take `mode`. Each part must be
        finite, and is passed to `read_examples` as `part`. Training then shuffles and interleaves
        the parts, and sharding and resuming can skip whole parts without reading them.
        """
        return None

    def count_examples(self, part: Any) -> int | None:
        """Returns the number of examples in one part, or `None` if that is unknown.

        Overriding this method is optional. Without it, a part is read in full when its size is
        needed.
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
            job, versions = _job_at_versions(self, mode, placement, {})
            return Batches(job, job.start_at(int(start_step)), versions)
        if start_step:
            raise ValueError("A state has its own step, so leave start_step out.")
        saved = State.of(state)
        job, versions = _job_at_versions(self, mode, placement, saved.versions)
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
        specs, steps = request_specs(self, PREDICT), preprocessors_of(self)

        def serving_input_fn() -> Any:
            requests = receive(specs, transforms_of(self), steps, weight_key_of(self._model))
            refuse_python(requests.features)
            # Its constructor would refuse nested features, and wrap a bare one in a dict.
            fields = (requests.features, {"examples": requests.examples}, None)
            return tf.estimator.export.ServingInputReceiver._make(fields)

        return serving_input_fn

    def for_model(self: _Self, model: Any) -> _Self:
        """Returns a copy of this generator that uses a `Model`'s specs and its `preprocess`.

        `train_eval`, `predict` and `export` call this method for you. Call it yourself when you
        pass `model.model_fn` to an Estimator.
        """
        bound = with_specs(self, model.feature_spec, model.label_spec)
        bound._model = model
        # The user's own functions get the features as the specs have them.
        is_direct = not (preprocessors_of(bound) or bound._given_options.reshapes)
        reading = getattr(model, "_reading", None)
        bound._reading = reading if is_direct else None
        takes_nulls = getattr(model, "_takes_nulls_after_transforms", False)
        if reading and takes_nulls and not (is_direct or bound.preprocess_fn or bound.batching):
            return with_transforms(bound, bound._transforming.then(KeepNulls(reading)))
        return bound

    def num_examples(self, mode: str) -> int | None:
        """Returns the number of examples in one pass over all shards, or `None` if unknown."""
        opened = open_input(self, as_mode(mode))
        # Packed rows are filled from other groups of examples if those are shuffled.
        is_packed = any(isinstance(each, Pack) for each in opened.source.traits.made_by)
        order = dataclasses.replace(opened.order, epochs=1) if is_packed else Order()
        return reader_of(opened.source, order).count()

    @property
    def _transforming(self) -> TransformOptions:
        return TransformOptions.of(self.transforms, self.batching)

    @property
    def _given_options(self) -> TransformOptions:
        return self._original_options or self._transforming

    def _open(self, mode: str) -> Input:
        """The data of one mode. Built-in backends override this."""
        return self._open_reader(mode)

    def _open_with_hidden(self, mode: str, schema: Schema, hidden: Hidden) -> Input:
        """The same data, with more features beside those of its `schema`."""
        wider = copy.copy(self)
        wider.feature_spec, wider.label_spec = with_hidden(schema.features, hidden), schema.labels
        wider.label_keys = wider._reading = wider._model_specs = None
        return wider._open(mode)

    def _describe(self, mode: str, keys: Sequence[str]) -> Schema:
        """What the data holds, whatever the specs and transforms are. It may be just `keys`."""
        unbound = with_transforms(self, TransformOptions())
        unbound.feature_spec = unbound.label_spec = unbound.label_keys = unbound._expected = None
        unbound._reading = unbound._model_specs = None
        return unbound._open(mode).schema

    def _with_own_pins(self, pin: ChoosePin) -> InputGenerator:
        """See `with_pins`. This leaves out the side tables."""
        return self

    def _weight_keys(self) -> set[str]:
        """The features in which its `Sample`s put their weights."""
        return self._transforming.weight_keys

    def _is_transformed(self) -> bool:
        return self._transforming.reshapes

    def _open_reader(self, mode: str, *, batched: bool = False) -> Source:
        name, wanted = self.name or type(self).__name__, parameters_of(self.read_examples)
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
        has_labels = mode != PREDICT and self.label_spec is None and self.label_keys is None
        return [FEATURES] * (self.feature_spec is None) + [LABELS] * has_labels

    def _schema(self, mode: str, describe_data: Callable[[], Schema]) -> Schema:
        """From the options, and for what they leave open, from the model folder or the data."""
        specs, expected = (self.feature_spec, self.label_spec, self.label_keys), self._expected
        if expected:
            describe_data = functools.partial(self._as_expected, expected, describe_data)
        resolve: Callable[..., Schema] = resolve_schema
        if self._model_specs:
            resolve = functools.partial(resolve_for_a_model, self._model_specs)
        schema = resolve(*specs, describe_data, wants_labels=mode != PREDICT)
        if (reading := self._reading) and isinstance(schema.features, Mapping):
            paths, is_inferred = schema.paths, self.feature_spec is None
            schema = schema.map(
                lambda key, x: reading(x, is_inferred) if paths[key][0] == FEATURES else x
            )
        return expected.applied_to(schema) if expected else schema

    def _as_expected(self, expected: Expected, describe_data: Callable[[], Schema]) -> Schema:
        if self.feature_spec is not None:  # Only the labels are left to the data.
            expected = dataclasses.replace(expected, is_strict=False)
        keys = [self.label_keys] if isinstance(self.label_keys, str) else self.label_keys or ()
        given = flatten_pair(None, self.label_spec).items()
        asked = [*keys, *(spec.name or stored_name(path) for path, spec in given)]
        return expected.described(describe_data, asked)


@caching_lookups()
def open_input(generator: InputGenerator, mode: str) -> Opened:
    """Finds a generator's data as it is now, and settles its options for one mode."""
    if generator._pinned and generator._pinned.mode == mode:
        return generator._pinned
    generator = _with_joins_settled(generator)
    source, bucket = generator._open(mode), generator._transforming.bucket(mode)
    if isinstance(source, Source):  # A mixture leaves all this to its members.
        source = _wrapped(generator, source, mode)
    order = Order(seed=generator.seed)
    if mode == TRAIN:
        window, epochs = generator.shuffle_buffer_size, generator.num_epochs
        order = dataclasses.replace(
            order,
            trains=True,
            shuffle=generator.shuffle,
            epochs=epochs,
            window=window,
            keeps_shares=bool(bucket and bucket.tokens_per_batch),
        )
    return Opened(
        mode=mode,
        source=source,
        preprocessors=preprocessors_of(generator),
        order=order,
        batch_size=generator.batch_size,
        remainder=generator.remainder,
        bucket=bucket,
        service=generator.service if mode == TRAIN else None,
    )


def _wrapped(generator: InputGenerator, source: Source, mode: str) -> Source:
    """The stored rows, within all that happens to them before they are batched."""
    seed = generator._transform_seed or generator.seed
    schema, plan = source.schema, generator._transforming.plan(mode, seed)
    plan = dataclasses.replace(plan, workers=generator.workers)
    describe = functools.partial(generator._describe, mode)
    keys = plan.keys_beyond(schema.with_every_masks_image(), describe)
    copies = hidden_copies({**by_name(schema), **keys}, plan.steps)
    unseen = {**keys, **{copy_name(name): spec for name, spec in copies.items()}}
    joined = generator._transforming.joined(mode) if generator._passed else {}
    passed = {name: spec for name, spec in generator._passed.items() if name not in joined}
    hidden = {PASSED: passed, UNSEEN: unseen}
    if any(hidden.values()):
        source = cast(Source, generator._open_with_hidden(mode, schema, hidden))
    source = plan.selecting(source)
    if generator.max_bad_records:
        source = SkipBadRecords(source, generator.max_bad_records)
    if generator._expected:
        source = held_to(generator._expected.classes, source)
    source = plan.remaking(source)
    if (cache := generator.cache) and not source.traits.is_in_memory:
        folder = None if cache is True else as_path(cache, generator._folder)
        source = Cache(source, mode, folder, generator._kept)
    return plan.finishing(source)


def _with_joins_settled(generator: _Self) -> _Self:
    """A copy whose side tables read by the contract, and give the labels that lie in them."""
    if not generator._given_options.joins:
        return generator
    expected = generator._expected or Expected()
    labels = _labels_by_name(generator)
    joined: set[str] = set()

    def settled(name: str, join: Lookup) -> list[Transform]:
        if name in expected.side_tables:
            join = join._with_table(expecting(join.table, expected.side_tables[name]))
        added = set(map(stored_name, join._added())) if labels or generator._passed else set()
        joined.update(added)
        steps: list[Transform] = [join := copy.copy(join)]
        if passed := {key: spec for key, spec in generator._passed.items() if key in added}:
            steps.append(AsPassed(passed))
        if own := {key: label for key, label in labels.items() if key in added}:
            join._labels = [key for key, (_, x) in own.items() if not x or x.default is None]
            steps.append(AsLabels(own))
        return steps

    # A copy that reads only the stored rows has no Join, and must not look for its labels either.
    options = generator._transforming.with_joins(settled)
    if not options.joins:
        generator._given_options.with_joins(settled)
    result = with_transforms(generator, options)
    if joined & labels.keys():
        keys = (
            [generator.label_keys]
            if isinstance(generator.label_keys, str)
            else generator.label_keys
        )
        result.label_keys = [key for key in keys or () if key not in joined] or None
        specs = {path: x for name, (path, x) in labels.items() if x and name not in joined}
        result.label_spec = unflatten_pair(specs)[1]
    return result


def _labels_by_name(generator: InputGenerator) -> dict[str, Any]:
    """By stored name: the label's path, and its spec if one is given."""
    keys = generator.label_keys
    specs = flatten_pair(None, generator.label_spec)
    if isinstance(keys, str) and len(specs) <= 1:
        return {keys: next(iter(specs.items()), ((LABELS,), None))}
    if specs:
        return {spec.name or stored_name(path): (path, spec) for path, spec in specs.items()}
    return {key: ((LABELS, key), None) for key in keys or ()}


def expecting(generator: _Self, expected: Expected | None) -> _Self:
    """A copy that reads by what a model folder knows."""
    result = copy.copy(generator)
    result._expected, result._pinned = expected, None
    return result


def with_transforms(generator: _Self, options: TransformOptions) -> _Self:
    result = copy.copy(generator)
    if options != generator._transforming:
        result.transforms, result.batching = options.transforms, options.batching
        result._original_options, result._pinned = generator._given_options, None
    return result


def with_pins(generator: InputGenerator, pin: ChoosePin) -> InputGenerator:
    """A copy that keeps each Delta or Iceberg table, side tables too, to the version chosen."""
    generator = generator._with_own_pins(pin)
    if not generator._transforming.joins:
        return generator

    def pinned_join(_: str, join: Lookup) -> list[Transform]:
        return [join._with_table(with_pins(join.table, pin))._pinned()]

    return with_transforms(generator, generator._transforming.with_joins(pinned_join))


def _job_at_versions(
    generator: InputGenerator, mode: str, placement: Placement, saved: Mapping[str, int]
) -> tuple[Job, dict[str, int]]:
    """The job, and the versions of the tables that it reads: those saved, or else the latest."""
    versions = {}

    def pin(snapshots: Any, given: Any) -> Pin:
        chosen: Pin = snapshots.as_given(given)
        earlier = saved.get(snapshots.key, chosen.version)
        if given is None and earlier != chosen.version:
            chosen = snapshots.as_given(earlier)
        if given is None:
            versions[snapshots.key] = chosen.version
        return chosen

    return Job(open_input(with_pins(generator, pin), mode).checked(), placement), versions


def request_specs(generator: InputGenerator, mode: str) -> Any:
    """The specs of the features that an export takes."""
    early = with_transforms(generator, generator._transforming.before_requests())
    source = open_input(early, mode).source
    if not early._transforming.reshapes:
        return source.schema.features
    # What a PyMap has left null must be able to be null in a request.
    stored = by_name(next(source.stored_sources())[1].schema)
    nullable = hidden_copies(stored, generator._transforming.transforms)

    def with_its_default(_: str, spec: FeatureSpec) -> FeatureSpec:
        before = nullable.get(str(spec.name))
        is_alike = before and (before.shape, before.dtype) == (spec.shape, spec.dtype)
        return spec.replace(default=before.default) if before and is_alike else spec

    return source.schema.map(with_its_default).features


def transforms_of(generator: InputGenerator) -> TransformList:
    """The transforms that an export applies."""
    return _with_joins_settled(generator)._transforming.for_requests(generator.seed)


def python_before_requests(generator: InputGenerator) -> list[Transform]:
    """The `PyMap`s that an export's clients must apply themselves."""
    return [x for x in generator._transforming.before_requests().transforms if x._is_python]


def shapes_requests(generator: InputGenerator) -> bool:
    """Whether an export would give the model other values if it lacked this generator."""
    steps = [*transforms_of(generator), *python_before_requests(generator)]
    return any(step._reshapes for step in steps) or generator.preprocess_fn is not None


def pinned(generator: _Self, mode: str) -> _Self:
    """A copy that has opened this mode's data once and for all."""
    result = copy.copy(generator)
    result._pinned = open_input(generator, mode)
    return result


def with_specs(generator: _Self, feature_spec: Any, label_spec: Any) -> _Self:
    """A copy that gives these specs' tensors, unless its own functions are to make those."""
    options = generator._transforming
    is_last = generator.preprocess_fn is None
    # A `PyMap` that prediction needs may make the model's features of others, as tokens of text.
    if any(each._is_python and PREDICT in each.modes for each in options.transforms):
        giving = options.giving(feature_spec, label_spec).leaving_only(feature_spec)
        bound = with_transforms(generator, giving if is_last else options)
        if generator.feature_spec is None and feature_spec is not None:
            bound._model_specs = feature_spec, label_spec
        return bound
    if is_last:
        options = options.giving(feature_spec, label_spec, were_read=True)
    has_own = generator.feature_spec and (generator.preprocess_fn or options.reshapes)
    if has_own or not options.could_take(feature_spec, label_spec):
        return with_transforms(generator, options)
    specs, options = options.reading(feature_spec, generator.feature_spec)
    bound = with_transforms(generator, options)
    bound.feature_spec, bound.label_spec = specs, stored_as(label_spec, generator.label_spec)
    return bound


def preprocessors_of(generator: InputGenerator) -> list[Preprocessor]:
    """Its preprocessing and its model's, which need no data to be known."""
    steps, model = (
        [Preprocessor(generator.preprocess_fn)] if generator.preprocess_fn else [],
        generator._model,
    )
    if model is not None:
        if steps or generator._is_transformed():
            steps.append(Preprocessor(None, model.feature_spec, model.label_spec))
        if not getattr(model.preprocess, "changes_nothing", False):
            steps.append(Preprocessor(model.preprocess))
    if generator.out_feature_spec or generator.out_label_spec:
        steps.append(Preprocessor(None, generator.out_feature_spec, generator.out_label_spec))
    return steps


def weight_key_of(model: Any) -> str | None:
    """Only a `Model` has one."""
    return getattr(model, "weight_key", None)


def _check_options(generator: InputGenerator) -> None:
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
