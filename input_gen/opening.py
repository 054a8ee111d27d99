"""From a generator and its options to the data of one mode, within all the stages that it needs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from input_gen.binding import (
    AnyGenerator,
    ChoosePin,
    derived,
    expecting,
    given_transform_options,
    is_transformed,
    label_keys_of,
    transform_options,
    with_transforms,
)
from input_gen.engine.assembly import numpy_batches
from input_gen.engine.cache import Cache
from input_gen.engine.columns.unbatching import examples_in
from input_gen.engine.job import BEGINNING, Job, Opened
from input_gen.engine.placement import Placement
from input_gen.engine.source import Medium, Source
from input_gen.engine.steps.hold_classes import held_to
from input_gen.engine.steps.select import SkipBadRecords
from input_gen.engine.steps.step import Lookup, Step
from input_gen.engine.steps.step_list import StepList
from input_gen.formats.tables.logged import Pin
from input_gen.gin_bindings import binding_of
from input_gen.io.storage import as_path
from input_gen.io.stores.lookups import caching_lookups
from input_gen.modes import PREDICT, TRAIN
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.specs.expected import Expected
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import PASSED, UNSEEN, Hidden
from input_gen.specs.resolve import stored_as
from input_gen.specs.schema import (
    LABELS,
    Schema,
    flatten_pair,
    stored_name,
    unflatten_pair,
)
from input_gen.tf.preprocess import Preprocessor
from input_gen.transforms.joined import AsLabels, AsPassed
from input_gen.transforms.nulls import by_name, copy_name, hidden_copies
from input_gen.transforms.plan import StagePlan

if TYPE_CHECKING:
    from input_gen.generator import InputGenerator


@caching_lookups()
def open_input(generator: InputGenerator, mode: str) -> Opened:
    """Finds a generator's data as it is now, and settles its options for one mode."""
    opened = binding_of(generator).opened
    if opened and opened.mode == mode:
        return opened
    generator = _with_joins_settled(generator)
    source = generator.make_source(mode)
    bucket = transform_options(generator).bucket(mode)
    if isinstance(source, Source):  # A mixture leaves all this to its members.
        source = _wrapped(generator, source, mode)
    order = Order(seed=generator.seed)
    if mode == TRAIN:
        order = dataclasses.replace(
            order,
            trains=True,
            shuffle=generator.shuffle,
            epochs=generator.num_epochs,
            window=generator.shuffle_buffer_size,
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
    binding = binding_of(generator)
    plan = transform_options(generator).plan(mode, binding.transform_seed or generator.seed)
    plan = dataclasses.replace(plan, workers=generator.workers)
    hidden = _hidden_features(generator, source.schema, plan)
    if any(hidden.values()):
        source = cast(Source, generator.make_source_with_hidden(mode, source.schema, hidden))
    source = plan.selecting(source)
    if generator.max_bad_records:
        source = SkipBadRecords(source, generator.max_bad_records)
    if binding.expected:
        source = held_to(binding.expected.classes, source)
    source = plan.materializing(source)
    if generator.cache is True and not _is_as_quick_as_a_cache(source):
        source = Cache(source, mode, None, binding.kept)
    elif generator.cache and not _is_as_quick_as_a_cache(source):
        source = Cache(
            source, mode, as_path(cast(str, generator.cache), binding.folder), binding.kept
        )
    return plan.finishing(source)


def _is_as_quick_as_a_cache(source: Source) -> bool:
    """Whether its rows lie in memory, and no transform has made others of them."""
    return source.access.medium is Medium.MEMORY and source.is_lazy and not source.origin.code


def _hidden_features(generator: InputGenerator, schema: Schema, plan: StagePlan) -> Hidden:
    """The stored columns that are read for the transforms or for a run, and not for the user."""
    mode = plan.steps.mode
    describe = functools.partial(generator.describe_stored_data, mode)
    keys = plan.keys_beyond(schema.with_every_masks_image(), describe)
    copies = hidden_copies({**by_name(schema), **keys}, plan.steps)
    unseen = {**keys, **{copy_name(name): spec for name, spec in copies.items()}}
    passed = binding_of(generator).passed
    if passed:
        joined = transform_options(generator).joined(mode)
        passed = {name: spec for name, spec in passed.items() if name not in joined}
    return {PASSED: passed, UNSEEN: unseen}


def _with_joins_settled(generator: AnyGenerator) -> AnyGenerator:
    """A copy whose side tables read by the contract, and give the labels that lie in them."""
    if not given_transform_options(generator).joins:
        return generator
    expected = binding_of(generator).expected or Expected()
    passed = binding_of(generator).passed
    labels = _labels_by_name(generator)
    joined: set[str] = set()

    def settled(name: str, join: Lookup) -> list[Step]:
        if name in expected.side_tables:
            join = join.with_table(expecting(join.table, expected.side_tables[name]))
        added: set[str] = set()
        if labels or passed:  # Otherwise the side table need not be read yet.
            added = set(map(stored_name, join.added_specs()))
        joined.update(added)
        own_passed = {key: spec for key, spec in passed.items() if key in added}
        own_labels = {key: label for key, label in labels.items() if key in added}
        required = [key for key, (_, x) in own_labels.items() if not x or x.default is None]
        steps: list[Step] = [join.with_labels(required)]
        if own_passed:
            steps.append(AsPassed(own_passed))
        if own_labels:
            steps.append(AsLabels(own_labels))
        return steps

    # A copy that reads only the stored rows has no Join, and must not look for its labels either.
    options = transform_options(generator).with_joins(settled)
    if not options.joins:
        given_transform_options(generator).with_joins(settled)
    result = with_transforms(generator, options)
    if joined.isdisjoint(labels):
        return result
    keys = [key for key in label_keys_of(generator) if key not in joined]
    specs = {path: x for name, (path, x) in labels.items() if x and name not in joined}
    return derived(result, label_keys=keys or None, label_spec=unflatten_pair(specs)[1])


def _labels_by_name(generator: InputGenerator) -> dict[str, Any]:
    """By stored name: the label's path, and its spec if one is given."""
    keys = generator.label_keys
    specs = flatten_pair(None, generator.label_spec)
    if isinstance(keys, str) and len(specs) <= 1:
        return {keys: next(iter(specs.items()), ((LABELS,), None))}
    if specs:
        return {spec.name or stored_name(path): (path, spec) for path, spec in specs.items()}
    return {key: ((LABELS, key), None) for key in keys or ()}


def with_pins(generator: InputGenerator, pin: ChoosePin) -> InputGenerator:
    """A copy that keeps each Delta or Iceberg table, side tables too, to the version chosen."""
    generator = generator.with_table_versions(pin)
    if not transform_options(generator).joins:
        return generator

    def pinned_join(_: str, join: Lookup) -> list[Step]:
        return [join.with_table(with_pins(join.table, pin)).pinned()]

    return with_transforms(generator, transform_options(generator).with_joins(pinned_join))


def job_at_versions(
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
    early = with_transforms(generator, transform_options(generator).before_requests())
    source = open_input(early, mode).source
    if not transform_options(early).reshapes:
        return source.schema.features
    # What a PyMap has left null must be able to be null in a request.
    stored = by_name(next(source.stored_sources())[1].schema)
    nullable = hidden_copies(stored, transform_options(generator).transforms)

    def with_its_default(_: str, spec: FeatureSpec) -> FeatureSpec:
        before = nullable.get(str(spec.name))
        is_alike = before and (before.shape, before.dtype) == (spec.shape, spec.dtype)
        if before and is_alike:
            return spec.replace(default=before.default)
        return spec

    return source.schema.map(with_its_default).features


def transforms_of(generator: InputGenerator) -> StepList:
    """The transforms that an export applies."""
    return transform_options(_with_joins_settled(generator)).for_requests(generator.seed)


def python_before_requests(generator: InputGenerator) -> list[Step]:
    """The `PyMap`s that an export's clients must apply themselves."""
    return [x for x in transform_options(generator).before_requests().transforms if x.is_python]


def shapes_requests(generator: InputGenerator) -> bool:
    """Whether an export would give the model other values if it lacked this generator."""
    steps = [*transforms_of(generator), *python_before_requests(generator)]
    return any(step.reshapes for step in steps) or generator.preprocess_fn is not None


def pinned(generator: AnyGenerator, mode: str) -> AnyGenerator:
    """A copy that has opened this mode's data once and for all."""
    return derived(generator, opened=open_input(generator, mode))


def with_specs(generator: AnyGenerator, feature_spec: Any, label_spec: Any) -> AnyGenerator:
    """A copy that gives these specs' tensors, unless its own functions are to make those."""
    options = transform_options(generator)
    is_last = generator.preprocess_fn is None
    final = feature_spec, label_spec
    options, feature_spec, label_spec = options.aiming_at(*final)
    # A `PyMap` that prediction needs may make the model's features of others, as tokens of text.
    if any(each.is_python and PREDICT in each.modes for each in options.transforms):
        giving = options.giving(*final).leaving_only(feature_spec)
        bound = with_transforms(generator, giving if is_last else options)
        if generator.feature_spec is None and feature_spec is not None:
            return derived(bound, model_specs=(feature_spec, label_spec))
        return bound
    if is_last:
        options = options.giving(*final, were_read=True)
    has_own = generator.feature_spec and (generator.preprocess_fn or options.reshapes)
    if has_own or not options.could_take(feature_spec, label_spec):
        return with_transforms(generator, options)
    specs, options = options.reading(feature_spec, generator.feature_spec)
    labels = stored_as(label_spec, generator.label_spec)
    return derived(with_transforms(generator, options), feature_spec=specs, label_spec=labels)


def preprocessors_of(generator: InputGenerator) -> list[Preprocessor]:
    """Its preprocessing and its model's, which need no data to be known."""
    steps = []
    if generator.preprocess_fn:
        steps.append(Preprocessor(generator.preprocess_fn))
    model = binding_of(generator).model
    if model is not None:
        if steps or is_transformed(generator):
            steps.append(Preprocessor(None, model.feature_spec, model.label_spec))
        if not getattr(model.preprocess, "changes_nothing", False):
            steps.append(Preprocessor(model.preprocess))
    if generator.out_feature_spec or generator.out_label_spec:
        steps.append(Preprocessor(None, generator.out_feature_spec, generator.out_label_spec))
    return steps


def each_example(generator: InputGenerator, mode: str) -> Iterator[Any]:
    """Each once as NumPy values, unshuffled and before `preprocess_fn`."""
    opened = dataclasses.replace(
        open_input(generator, mode),
        preprocessors=[],
        order=Order(),
        remainder=None,
        bucket=None,
        service=None,
    )
    job = Job(opened.checked(), Placement(Shard(), 1))
    return (each for batch in numpy_batches(job, BEGINNING) for each in examples_in(batch))
