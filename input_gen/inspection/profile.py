"""Times each stage of an input, and a model by itself, to find what holds training back."""

from __future__ import annotations

import dataclasses
import itertools
import math
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from input_gen.binding import derived, transform_options, with_transforms
from input_gen.engine.columns.faults import Faults
from input_gen.engine.job import Job
from input_gen.engine.placement import Placement
from input_gen.engine.runs import made_runs
from input_gen.engine.source import Run, Source, flows_from_now
from input_gen.generator import InputGenerator
from input_gen.lazy import tf
from input_gen.modes import TRAIN, as_mode
from input_gen.opening import open_input, preprocessors_of
from input_gen.order.shares import Shard
from input_gen.tf.dataset import build
from input_gen.tf.generators import from_generator
from input_gen.tf.timing import Running, serial_shares
from input_gen.training import inputs
from input_gen.training.devices import Estimators, choose_device
from input_gen.training.metrics import with_counts
from input_gen.training.model import Model
from input_gen.training.model_fns import ModelFn
from input_gen.transforms.options import TransformOptions
from input_gen.transforms.sample import Weight
from input_gen.transforms.schema_steps import Without

_HEADROOM = 1.25
_ADVICE = {
    "read": "cache=True, or cache='folder' on a local disk, reads the source only once.",
    "parse": "cache=True parses each example once; data_format='raw' is quicker than lists.",
    "decode": "cache=True decodes each image only once; service=DataService(...) adds machines.",
    "preprocess": "Use whole-batch TensorFlow ops in preprocess_fn, or add machines with "
    "service=DataService(...).",
}
_ADVICE_FOR_A_TRANSFORM = (
    "Drop rows first, do in preprocess_fn what a whole batch can do at once, or store the results "
    "with write_records."
)


@dataclasses.dataclass(frozen=True)
class Profile:
    """Holds the measurements that `profile` made.

    Attributes:
        first_batch_seconds: The time until the first batch arrived.
        examples_per_second: The throughput of the whole input pipeline.
        stage_microseconds: The time that each stage adds per example. Each transform is a stage.
        slowest_stage: The name of the stage that adds the most time.
        model_examples_per_second: The model's throughput on a constant batch, if one was given.
        is_input_bound: Whether the input is too slow for the model, if one was given.
        advice: A suggestion for speeding up the slowest stage.
        kept: For each transform, the ratio of its output rows to its input rows.
        serial_shares: For each step that cannot run in parallel, its fraction of all CPU time.
        usable_cores: The most cores that the input could keep busy, which is the reciprocal of the
            largest of `serial_shares`.
    """

    first_batch_seconds: float
    examples_per_second: float
    stage_microseconds: dict[str, float]
    slowest_stage: str
    model_examples_per_second: float | None
    is_input_bound: bool | None
    advice: str
    kept: dict[str, float] = dataclasses.field(default_factory=dict)
    serial_shares: dict[str, float] = dataclasses.field(default_factory=dict)
    usable_cores: float = 1.0


def profile(
    generator: InputGenerator,
    mode: str = "train",
    *,
    model: Model | ModelFn | None = None,
    seconds: float = 2.0,
    params: dict[str, Any] | None = None,
) -> Profile:
    """Measures an input pipeline's throughput, and the time that each of its stages takes.

    It runs the pipeline up to each stage in turn, and compares the rates.

    Args:
        generator: The input to measure.
        mode: The mode in which to read the data.
        model: A `Model` or a `model_fn`. If given, it is timed on a constant batch, to tell whether
            the input is the bottleneck.
        seconds: How long to run each measurement.
        params: The `params` to pass to a `model_fn`.

    Returns:
        A `Profile` dataclass. Its main fields are `examples_per_second`, `first_batch_seconds`,
        `stage_microseconds` (per example, by stage), `slowest_stage` and `advice`. With a model,
        `model_examples_per_second` and `is_input_bound` are set too.
    """
    mode = as_mode(mode)
    model = model and inputs.for_run(model, None, generator)
    bound: Any = generator
    if model is not None:
        bound = inputs.bind(generator, model, "generator")
    bound = derived(bound, num_epochs=None)

    def job(options: TransformOptions, **changes: Any) -> Job:
        opened = open_input(with_transforms(bound, options), mode).checked()
        return Job(dataclasses.replace(opened, **changes), Placement(Shard(), bound.batch_size))

    def plain(transforms: int, batching: Any = None) -> Job:
        return job(
            TransformOptions(options.transforms[:transforms], batching),
            preprocessors=[],
            service=None,
        )

    def reading(of: Job) -> float:
        return _rate_of(of, lambda _: None, seconds)

    def batching(of: Job) -> float:
        is_all = not (preprocessors_of(bound) or whole.opened.service) and _is_like(of, whole)
        if is_all:
            return rate
        return _measure(lambda: build(of), seconds)[1]

    options = transform_options(bound)
    whole = job(transform_options(bound))
    flows = flows_from_now(whole.opened.source)
    first_batch, rate = _measure(lambda: build(whole), seconds)
    shares = {x.transform: x.given / x.taken for x in flows() if x.taken}
    own = [
        (n, x)
        for n, x in enumerate(options.transforms, 1)
        if mode in x.modes and not isinstance(x, Without | Weight)
    ]
    # Those that only drop rows come before decoding, if nothing else comes before them.
    early = list(itertools.takewhile(lambda each: each[1].drops, own))
    selected = plain(early[-1][0] if early else 0)
    decoded = batching(selected)
    stages: list[tuple[str, float, Any]] = [("read", reading(plain(0)), None)]
    stages += [(f"{n}. {step}", reading(plain(n)), step) for n, step in early]
    stages.append(("parse", _rate_without_images(selected, seconds) or decoded, None))
    stages.append(("decode", decoded, None))
    stages += [(f"{n}. {step}", batching(plain(n)), step) for n, step in own[len(early) :]]
    if options.batching:
        last = plain(len(options.transforms), options.batching)
        stages.append((str(options.batching), batching(last), options.batching))
    stages.append(("preprocess", rate, None))
    kept = {name: shares.get(step, 1.0) for name, _, step in stages if step}
    costs = _costs({name: stage_rate for name, stage_rate, _ in stages}, kept)
    slowest = max(costs, key=costs.__getitem__)
    model_rate = None if model is None else _model_rate(model, bound, params, seconds)
    is_input_bound = None if model_rate is None else rate < model_rate * _HEADROOM
    advice = _ADVICE.get(slowest, _ADVICE_FOR_A_TRANSFORM)
    serial = serial_shares(whole, seconds)
    usable = max(1 / max(serial.values()), 1)
    return Profile(
        first_batch, rate, costs, slowest, model_rate, is_input_bound, advice, kept, serial, usable
    )


def _is_like(one: Job, other: Job) -> bool:
    made_by = (list(map(repr, each.opened.source.origin.made_by)) for each in (one, other))
    return next(made_by) == next(made_by) and one.opened.bucket is other.opened.bucket


def _costs(rates: dict[str, float], kept: dict[str, float]) -> dict[str, float]:
    """What each stage adds for each example that comes out of the last."""
    costs = {}
    so_far = 0.0
    rows = 1 / math.prod(filter(None, kept.values()))
    for stage, rate in rates.items():
        rows *= kept.get(stage) or 1
        costs[stage] = max(rows * 1e6 / rate - so_far, 0.0)
        so_far += costs[stage]
    return costs


def _measure(make_dataset: Callable[[], tf.data.Dataset], seconds: float) -> tuple[float, float]:
    """The seconds to the first batch, and the examples a second."""
    timing = (running := Running(make_dataset)).warmed_up(seconds).timed(seconds)
    return running.first_batch_seconds, timing.examples / timing.seconds


def _rate_of(job: Job, work: Callable[[Run], object], seconds: float) -> float:
    """The examples a second if only this is done with each run that is read."""

    def made(run: Run) -> np.ndarray:
        work(run)
        return np.zeros(run.size, bool)

    runs = made_runs(job, 0, [job.run_size], made)
    return _measure(lambda: from_generator(runs, tf.TensorSpec([None], tf.bool)), seconds)[1]


def _rate_without_images(job: Job, seconds: float) -> float | None:
    """The same with its images left encoded, if it has any."""
    source = job.opened.source
    if not (isinstance(source, Source) and source.decoder.has_images):
        return None
    return _rate_of(job, lambda run: source.decoder.stored.parse(run.parts, Faults()), seconds)


def _model_rate(
    model: Model | ModelFn, generator: InputGenerator, params: Any, seconds: float
) -> float:
    from input_gen.training.stopwatch import Stopwatch

    stopwatch = Stopwatch(seconds)
    device = choose_device("auto", None)
    with tempfile.TemporaryDirectory() as folder:
        model_fn = with_counts(inputs.model_fn_of(model))
        estimators = Estimators(
            model_fn, folder, device, params or {}, save_checkpoints_steps=2**62
        )
        estimators.local().train(
            lambda: generator.create_dataset(TRAIN).take(1).cache().repeat(), [stopwatch]
        )
    times = stopwatch.times[2:]  # The first steps include building and tuning the graph.
    return (len(times) - 1) * generator.batch_size / (times[-1] - times[0])
