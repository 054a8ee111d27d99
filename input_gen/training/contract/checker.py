"""`ContractChecker`: holds a run's inputs to their folder's contract, and updates that."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping

from input_gen.binding import expecting, given_transform_options, transform_options
from input_gen.engine.known_data import name_of
from input_gen.errors import DataError, SpecError, listing, unknown
from input_gen.formats.mixture.generator import MixtureInputGenerator
from input_gen.generator import InputGenerator
from input_gen.modes import PREDICT, TRAIN
from input_gen.opening import open_input
from input_gen.specs.classes import Classes
from input_gen.specs.expected import Expected
from input_gen.specs.schema import LABELS, Schema, flatten_pair, stored_name
from input_gen.training.contract import labels
from input_gen.training.contract.checks import DataChecks
from input_gen.training.contract.comparison import Breach, Comparison, breaches, constant_labels
from input_gen.training.contract.contract import Contract, SideTable
from input_gen.training.contract.labels import Declared
from input_gen.training.contract.moving import is_a_time
from input_gen.training.contract.profile import Profile
from input_gen.training.contract.sample import RowSample, sample_of, side_tables_of, stored_schema

_log = logging.getLogger("input_gen")


@dataclasses.dataclass
class ContractChecker:
    """Its methods take generators that are bound to the model, and say how those must read.

    Attributes:
        contract: `None` until a folder's first data has been accepted.
        comparison: That of the training data, if it was new.
        changes: What the settings do to the contract's columns, in words.
    """

    contract: Contract | None
    model: Declared = dataclasses.field(default_factory=Declared)
    checks: DataChecks = dataclasses.field(default_factory=DataChecks)
    comparison: Comparison | None = None
    changes: str = ""

    def accept(self, generator: InputGenerator, model_dir: str) -> Expected:
        """Checks the training data, and makes it the latest that the contract knows."""
        before = self.contract
        self._require_the_same_labels(generator, self._expected_of(generator, TRAIN))
        expected, sample = self.sampled(generator, TRAIN)
        held = expecting(generator, expected)
        schema = stored_schema(held, TRAIN)
        data = name_of(open_input(held, TRAIN).source, model_dir)
        read = {str(spec.name) for spec in schema.specs.values()}
        named = {*self.checks.allow_missing, *self.checks.ignore_drift}
        for name in named - read - expected.seen - sample.columns.keys():
            if not (before and name in {*expected.specs, *(before.unread or ())}):
                raise SpecError(f"DataChecks: {unknown('column', name, read)}")
        if before and before.data:
            classes = self._with_declared_names(expected.classes, sample)
        else:
            classes = self._allowed(labels.find_classes(held, sample, self.model))
            classes |= expected.classes
        expected = dataclasses.replace(expected, classes=classes)
        sample = _with_classes(sample, classes)
        profiles = {name: Profile.of(name, x, sample) for name, x in sample.columns.items()}
        earlier: dict[str, Profile] = {}
        side_tables = _side_tables(held)
        if before:
            self._refuse(self.breaches(generator, TRAIN, expected, sample))
            self._refuse(self.constant_labels(generator, expected, sample))
            changes = _changes(before, schema)
            if changes:
                _log.info("Beside the model folder's last run, the settings %s.", changes)
                self.changes = changes if before.data else ""
            self._tell_of_new_columns(expected, sample)
            is_new = data != before.data or side_tables != before.side_tables
            if is_new:
                profiles, earlier = self._profiles_after(before, sample, profiles)
            else:
                profiles = profiles | before.profiles
                earlier = before.earlier
        given = _given_names(generator) - set(before.inferred if before else ())
        self.contract = Contract(
            schema=schema,
            inferred=sorted(read - given),
            preparation=preparation_of(generator),
            classes=classes,
            unread=sorted({*expected.seen, *((before and before.unread) or ())} - read),
            partitions=sorted(
                {*_times_among_partitions(sample), *(before.partitions if before else ())}
            ),
            side_tables=side_tables,
            data=data,
            profiles=profiles,
            earlier=earlier,
        )
        return expected

    def check(self, generator: InputGenerator, mode: str, *, reports: bool) -> Expected | None:
        """Checks data to evaluate or to predict on. With `reports`, its drift is logged too."""
        if self.contract is None:
            return None
        expected, sample = self.sampled(generator, mode)
        self._refuse(self.breaches(generator, mode, expected, sample))
        if reports:
            self._tell_of_new_columns(expected, sample)
            self._report(self.compare(sample), is_quiet=True)
        return expected

    def compare(self, sample: RowSample) -> Comparison:
        assert self.contract
        return Comparison.of(
            _with_classes(sample, self.contract.classes), self.contract, self.checks
        )

    def breaches(
        self, generator: InputGenerator, mode: str, expected: Expected, sample: RowSample
    ) -> list[Breach]:
        assert self.contract
        held = expecting(generator, expected)
        allowed = expected.may_lack | expected.not_needed
        return breaches(held, mode, sample, self.contract, dict(expected.classes), allowed)

    def constant_labels(
        self, generator: InputGenerator, expected: Expected, sample: RowSample
    ) -> list[Breach]:
        assert self.contract
        sample = _with_classes(sample, self.contract.classes)
        return constant_labels(expecting(generator, expected), sample, self.contract, self.checks)

    def _expected_of(self, generator: InputGenerator, mode: str) -> Expected:
        """What can be said without a look at the data."""
        contract = self.contract
        if contract is None:
            return Expected()
        is_alike = contract.preparation in (None, preparation_of(generator))
        # Preprocessing may map numbers, so only the same preprocessing is held to the same ones.
        classes = {
            name: each
            for name, each in self._allowed(contract.classes).items()
            if is_alike or isinstance(each.values[0], str)
        }
        return Expected(
            schema=contract.schema,
            inferred=frozenset(contract.inferred),
            is_strict=is_alike and not isinstance(generator, MixtureInputGenerator),
            # Rows to score seldom lie in a folder that gives their day.
            may_lack=frozenset([*self.checks.allow_missing, *contract.partitions]),
            not_needed=frozenset([self.model.weight_key or ""] if mode != TRAIN else []),
            classes=classes,
            side_tables=contract.expected_side_tables(self.checks.allow_missing),
        )

    def sampled(
        self, generator: InputGenerator, mode: str, *, is_tolerant: bool = False
    ) -> tuple[Expected, RowSample]:
        """Whole numbers become floats only where the data needs that, and the model can take it."""
        expected = self._expected_of(generator, mode)
        whole = {
            name
            for name, spec in expected.specs.items()
            if self.model.takes_fractions and spec.dtype.is_integer and not spec.time_unit
            if name in expected.inferred and name not in expected.classes
        }
        dtypes = getattr(generator, "dtypes", None) or {}
        widened = {name for name in whole if "float" in str(dtypes.get(name))}
        while True:
            expected = dataclasses.replace(expected, widened=frozenset(widened))
            sample = sample_of(expecting(generator, expected), mode)
            more = {fault.key for fault in sample.faults} & whole - widened
            if not more:
                break
            widened |= more
        drops = any(x.drops and mode in x.modes for x in transform_options(generator).transforms)
        is_tolerant |= bool(generator.max_bad_records) or isinstance(
            generator, MixtureInputGenerator
        )
        if sample.faults and self.contract and not (drops or is_tolerant):
            raise DataError(str(sample.faults[0]))
        return expected, sample

    def new_columns(self, expected: Expected, read: Iterable[str]) -> list[str]:
        unread = (self.contract and self.contract.unread) or ()
        known = {name.casefold() for name in (*read, *expected.specs, *unread)}
        return sorted(name for name in expected.seen if name.casefold() not in known)

    def _tell_of_new_columns(self, expected: Expected, sample: RowSample) -> None:
        if self.contract and (new := self.new_columns(expected, sample.columns)):
            _log.log(
                logging.INFO if self.contract.unread is None else logging.WARNING,
                "The data has the new column %s, which the model does not read. To add one to a "
                "model that can take it, name it in dtypes or in feature_spec.",
                listing(new),
            )

    def _profiles_after(
        self, before: Contract, sample: RowSample, own: dict[str, Profile]
    ) -> tuple[dict[str, Profile], dict[str, Profile]]:
        """The contract's `profiles` and `earlier` ones, once this new data is accepted."""
        if before.profiles:
            self.comparison = self.compare(sample)
            self._report(self.comparison)
        drifted = self.comparison.drifted if self.comparison else []
        # A column that is allowed to be absent keeps its profile, for the day when it is back.
        kept = {
            name: x for name, x in own.items() if x.nulls < x.rows or name not in before.profiles
        }
        return before.profiles | kept, {name: before.profiles[name] for name in drifted}

    def _report(self, comparison: Comparison, *, is_quiet: bool = False) -> None:
        if comparison.drifted or (comparison.moves and not is_quiet):
            _log.log(
                logging.WARNING if comparison.drifted else logging.INFO, "%s", comparison.summary()
            )
        comparison.require_within(self.checks)

    def _allowed(self, classes: dict[str, Classes]) -> dict[str, Classes]:
        more = [*self.checks.new_classes, *self.model.more_classes]
        return {name: each.with_more(more) for name, each in classes.items()}

    def _with_declared_names(
        self, classes: Mapping[str, Classes], sample: RowSample
    ) -> dict[str, Classes]:
        """New names get the next numbers, as long as the model has room for them."""
        found = dict(classes)
        room = self.model.classes
        for name, own in found.items():
            names = sample.columns[name].class_names if name in sample.columns else None
            if own.are_names and names and isinstance(room, int):
                wider = own.with_more(names)
                found[name] = wider if len(wider.values) <= room else own
        return found

    def _require_the_same_labels(self, generator: InputGenerator, expected: Expected) -> None:
        keys = generator.label_keys
        known = expected.names_of(LABELS)
        keys = [keys] if isinstance(keys, str) else keys or []
        for key in keys if known and expected.is_strict and generator.label_spec is None else ():
            if not any(f"{name}/".lower().startswith(f"{key}/".lower()) for name in known):
                raise SpecError(
                    f"label_keys names {key!r}, but this model folder was trained to predict "
                    f"{listing(known)}. Correct it, or train in a new folder."
                )

    @staticmethod
    def _refuse(found: list[Breach]) -> None:
        if found:
            others = {each.key for each in found} - {found[0].key}
            also = f" There is a breach in {listing(others)} too." if others else ""
            raise DataError(found[0].message + also)


def preparation_of(generator: InputGenerator) -> list[str]:
    steps = [repr(each) for each in given_transform_options(generator).transforms if each.reshapes]
    function = getattr(generator.preprocess_fn, "func", generator.preprocess_fn)
    if function:
        steps.append(getattr(function, "__name__", type(function).__name__))
    return steps


def _side_tables(generator: InputGenerator) -> dict[str, SideTable]:
    found = {}
    for name, (join, table) in side_tables_of(generator, TRAIN).items():
        schema = stored_schema(table, PREDICT)
        read = {str(spec.name) for spec in schema.specs.values()}
        found[name] = SideTable(
            features=schema.features,
            inferred=sorted(read - _given_names(table)),
            prefix=join.prefix,
            digest=join.with_table(table).digest(),
        )
    return found


def _times_among_partitions(sample: RowSample) -> list[str]:
    read = sample.partitions & sample.columns.keys()
    return [name for name in read if is_a_time(name, sample.columns[name])]


def _given_names(generator: InputGenerator) -> set[str]:
    given = flatten_pair(generator.feature_spec, generator.label_spec).items()
    return {spec.name or stored_name(path) for path, spec in given}


def _with_classes(sample: RowSample, classes: dict[str, Classes]) -> RowSample:
    columns = {
        name: labels.as_classes(classes[name], column)
        if column.is_label and name in classes
        else column
        for name, column in sample.columns.items()
    }
    return dataclasses.replace(sample, columns=columns)


def _changes(before: Contract, schema: Schema) -> str:
    old, new = (
        {str(x.name): x.dtype for x in each.specs.values()} for each in (before.schema, schema)
    )
    if before.data is None:  # An older folder did not keep the specs of its labels.
        old |= {x: new[x] for x in Expected(schema=schema).names_of(LABELS)}
    changes = {
        "drop": old.keys() - new.keys(),
        "add": new.keys() - old.keys(),
        "change the type of": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    return " and ".join(f"{verb} {listing(names)}" for verb, names in changes.items() if names)
