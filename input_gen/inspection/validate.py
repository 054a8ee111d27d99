"""Checks every example against its specs, and lists what is wrong by kind."""

import collections
import dataclasses
import sys
from typing import Any

from tqdm.auto import tqdm

from input_gen.binding import binding_of, derived, expecting, with_transforms
from input_gen.engine.source import Source
from input_gen.errors import DataError
from input_gen.formats.dataset_map.source import JoinedSource
from input_gen.formats.records.source import RecordSource
from input_gen.formats.records.tfrecord.record_set import RecordSet
from input_gen.generator import InputGenerator
from input_gen.inspection.screening import faults_by_block
from input_gen.io.storage import PathLike, as_path
from input_gen.modes import as_mode
from input_gen.opening import open_input
from input_gen.specs.expected import Absence, Expected
from input_gen.training.contract.checker import ContractChecker
from input_gen.training.contract.checks import DataChecks, as_checks
from input_gen.training.contract.comparison import describe, is_clear, label_breaches
from input_gen.training.contract.labels import outside
from input_gen.training.contract.sample import RowSample, as_stored, every_row_of
from input_gen.training.contracts import checker_of
from input_gen.training.periods.periods import served_folder
from input_gen.training.run_folder import require_checkpoint
from input_gen.transforms.options import TransformOptions

_PLACES_KEPT = 3


@dataclasses.dataclass
class Problem:
    """One kind of fault in one feature, with how often it occurs and the first few messages."""

    kind: str
    key: str
    count: int = 0
    first: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Report:
    """Holds the findings of `validate`. The data is valid if `problems` is empty.

    Attributes:
        examples: The number of examples that were checked.
        bad_examples: The number of examples with at least one fault.
        problems: One `Problem` for each kind of fault in each feature.
        drift: With `against`, each column's drift from the training data, from 0 to 1.
        unknown_ids: With `against`, the fraction of each column's ids that are new.
        new_columns: With `against`, the new columns, which the model does not read.
    """

    examples: int
    bad_examples: int
    problems: list[Problem]
    drift: dict[str, float] = dataclasses.field(default_factory=dict)
    unknown_ids: dict[str, float] = dataclasses.field(default_factory=dict)
    new_columns: list[str] = dataclasses.field(default_factory=list)


def validate(
    generator: InputGenerator,
    mode: str = "eval",
    *,
    max_examples: int | None = None,
    against: PathLike | None = None,
    checks: DataChecks | None = None,
) -> Report:
    """Checks every stored example against its specs, and reports all the problems found.

    A bad example does not stop the check. Examples are checked before any transforms.

    Args:
        generator: The input to check.
        mode: The mode whose data to read.
        max_examples: The most examples to read from each data source; by default all.
        against: A model folder. If given, the data is also compared with the model's training data.
            A missing or empty column, an unknown label and clear drift are then problems too.
        checks: With `against`, a `DataChecks` that changes the limits on drift, or allows changes
            that you intend.

    Returns:
        A `Report` dataclass with the counts `examples` and `bad_examples`, and a list `problems`,
        which is empty if the data is valid. Each problem has a `kind`, a `key`, a `count`, and its
        first few messages in `first`. With `against`, the report also gives `drift` and
        `unknown_ids` by column, and `new_columns`.
    """
    mode = as_mode(mode)
    if against is None:
        return _screened(generator, mode, max_examples)
    checker = checker_for(generator, as_path(against), as_checks(checks))
    try:
        expected, sample = checker.sampled(generator, mode, is_tolerant=True)
    except Absence as absence:
        return Report(0, 0, [Problem("absent", x, 1, [text]) for x, text in absence.texts.items()])
    report = _screened(as_stored(held := expecting(generator, expected)), mode, max_examples)
    found = [x for x in checker.breaches(generator, mode, expected, sample) if x.kind != "label"]
    found += checker.constant_labels(generator, expected, sample)
    report.problems += [Problem(kind, key, 1, [message]) for kind, key, message in found]
    if not (report.bad_examples or max_examples):
        report.problems += _labels_outside(held, mode, sample)
    moves = checker.compare(sample).moves
    for name, move in moves.items():
        if is_clear(move, checker.checks) and all(name != each.key for each in report.problems):
            report.problems.append(Problem("drift", name, 1, [describe(name, move)]))
    report.drift = {name: move.drift for name, move in moves.items()}
    report.unknown_ids = {name: move.unknown for name, move in moves.items()}
    report.new_columns = checker.new_columns(expected, sample.columns)
    return report


def checker_for(generator: InputGenerator, model_dir: str, checks: DataChecks) -> ContractChecker:
    """The stored columns are compared, whatever preprocessing the folder's runs have had."""
    model_dir = served_folder(model_dir)
    require_checkpoint(model_dir)
    checker = checker_of(binding_of(generator).model, model_dir, checks)
    if checker.contract is None:
        raise DataError(
            f"{model_dir} has no contract, as it was not trained on a generator by train_eval."
        )
    checker.contract = dataclasses.replace(checker.contract, preparation=None)
    return checker


def _labels_outside(generator: InputGenerator, mode: str, sample: RowSample) -> list[Problem]:
    known = (binding_of(generator).expected or Expected()).classes
    classes = {name: x for name, x in known.items() if name in sample.columns}
    counts: dict[str, collections.Counter[Any]] = collections.defaultdict(collections.Counter)
    for columns in every_row_of(generator, mode, classes) if classes else ():
        for name, column in columns.items():
            counts[name] += outside(classes[name], column)
    found = {x: label_breaches(x, classes[x], own) for x, own in counts.items() if own}
    return [
        Problem("label", name, counts[name].total(), [x.message for x in own[:_PLACES_KEPT]])
        for name, own in found.items()
    ]


def _screened(generator: InputGenerator, mode: str, max_examples: int | None) -> Report:
    problems: dict[tuple[str, str], Problem] = {}

    def note(kind: str, key: str, message: str) -> None:
        problem = problems.setdefault((kind, key), Problem(kind, key))
        problem.count += 1
        if len(problem.first) < _PLACES_KEPT:
            problem.first.append(message)

    # It is the stored data that is checked.
    generator = with_transforms(generator, TransformOptions())
    lenient = derived(generator, max_bad_records=sys.maxsize, cache=False)
    whole = open_input(lenient, mode).source
    try:
        open_input(generator, mode)
    except DataError as error:  # Only a stale manifest or absent shards stop just this one.
        if not any(each.gaps for _, x in whole.stored_sources() for each in record_sets(x)):
            note("manifest", "", str(error))

    examples = bad = 0
    with tqdm(desc="Validating", unit=" examples", delay=1, disable=None, leave=False) as progress:
        for prefix, source in whole.stored_sources():
            for gap in (gap for each in record_sets(source) for gap in each.gaps):
                note("shards", "", prefix + gap)
            for size, faults in faults_by_block(source, max_examples):
                examples = examples + size
                bad = bad + len({row for row, _ in faults})
                for _, fault in faults:
                    note(fault.kind, fault.key, prefix + str(fault))
                progress.update(size)
    return Report(examples, bad, sorted(problems.values(), key=lambda problem: -problem.count))


def record_sets(source: Source) -> list[RecordSet]:
    """The record files that a source reads."""
    members = source.members.values() if isinstance(source, JoinedSource) else [source]
    return [each.records for each in members if isinstance(each, RecordSource)]
