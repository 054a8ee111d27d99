"""`TableReader`: opens a generator's table, and infers the specs that it does not give."""

import copy
import functools
import logging
from collections.abc import Callable, Collection, Sequence

from input_gen.errors import DataError, SpecError, listing, unknown
from input_gen.formats.tables.column_survey import ColumnSurvey
from input_gen.formats.tables.decoder import Inferred, TableDecoder
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.formats import open_table
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.sampling import SAMPLE_ROWS
from input_gen.formats.tables.source import TableSource
from input_gen.formats.tables.survey import among, require_known_names, stored_columns, survey
from input_gen.formats.tables.table import plain
from input_gen.modes import TRAIN
from input_gen.specs.expected import Absence, Expected
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import Hidden, with_hidden
from input_gen.specs.schema import FEATURES, LABELS, Schema, Specs

_log = logging.getLogger("input_gen")


class TableReader:
    """It keeps what has been found out, as a generator opens its data many times.

    Args:
        names: Those that the given specs read.
        label_keys: The columns that are labels, if the specs do not say.
        has_features: Whether the features' specs are given.
    """

    def __init__(
        self,
        files: Sequence[TableFile],
        options: TableOptions,
        names: Sequence[str],
        label_keys: Sequence[str],
        has_features: bool,
    ) -> None:
        self._table = open_table(files, options, [*names, *label_keys])
        self._names = names
        self._label_keys = label_keys
        self._has_features = has_features
        self._surveys: dict[str, ColumnSurvey] = {}
        self._survey = functools.cache(self._make_survey)
        self._told: set[bool] = set()
        self.expected = Expected()

    def expecting(self, expected: Expected) -> "TableReader":
        """A view of it that infers nothing which a model folder knows."""
        view = copy.copy(self)
        view.expected = expected
        return view

    def source(
        self,
        settle: Callable[[Callable[[], Schema]], Schema],
        mode: str,
        hidden: Hidden,
        *,
        may_lack: Collection[str],
        keys: Collection[str],
        fills_nulls: bool,
    ) -> TableSource:
        """`settle` makes the schema, and is given the way to what the data says of itself.

        Args:
            may_lack: The columns that are not missed if the table lacks them.
            keys: Those that a `Join` looks up.
            fills_nulls: Whether the model will take a null's default for a value.
        """
        expected = self.expected
        table = self._table
        table.is_expected = None
        schema = settle(self._labels if self._has_features else self._everything)
        self._require_obeyed_options(schema, mode)
        read = frozenset(str(spec.name) for spec in schema.specs.values())
        surveyed = (read - set(self._names)) & self._surveys.keys() - self._known.keys()
        names = surveyed | (read & expected.inferred) - expected.may_lack - set(may_lack)
        self._require_known_columns(read & names - surveyed)

        def unfilled(key: str, spec: FeatureSpec) -> FeatureSpec:
            is_label = schema.paths[key][0] == LABELS
            is_unfilled = is_label and spec.name in surveyed
            if is_unfilled:
                return spec.replace(default=None, keep_null=False)
            return spec

        schema = schema.map(unfilled)
        if fills_nulls and not (self._has_features or self._told or expected.schema):
            self._tell({str(x.name) for x in schema.specs.values() if x.default is not None})
        inferred = Inferred(
            names,
            guessed=frozenset(x for x in names if plain(x) not in self._dtypes),
            empty=frozenset(name for name in surveyed if self._surveys[name].is_empty),
            are_trained_on=names - surveyed,
            keys=frozenset(keys),
        )
        whole = Schema(with_hidden(schema.features, hidden), schema.labels)
        source = TableSource(self._table, whole, mode, inferred)
        source.warn_of_absent_columns({*may_lack, *expected.may_lack})
        return source

    def specs_of(self, keys: Sequence[str], what: str) -> Specs:
        """The inferred specs of these columns alone, whatever the others hold."""
        known = self._known
        if all(key in known for key in keys):
            return {key: known[key] for key in keys}
        specs = self._survey(tuple(keys))
        if not specs:
            path = self._table.files[0].path
            names = stored_columns(self._table)
            raise SpecError(f"{path}: {unknown(what, keys[0], names)}")
        return specs

    def require_in_every_file(self, specs: Specs) -> None:
        """For specs that were inferred elsewhere. Their defaults are only for nulls."""
        inferred = Inferred(frozenset(specs), frozenset(), frozenset())
        decoder = TableDecoder(self._table, Schema(specs), TRAIN, inferred)
        for file in self._table.files:
            decoder.require_readable(file)

    def _labels(self) -> Schema:
        specs = self.specs_of(self._label_keys, "label key")
        # A schema must have a feature, though only its labels will be used.
        return Schema({**specs, "/".join(specs) + " ": FeatureSpec((), "bool")})

    def _everything(self) -> Schema:
        if self.expected.schema and self.expected.is_strict:
            return self._as_trained_on(self.expected.schema)
        specs = self._survey(None)
        if not specs:
            raise DataError(f"There are no rows or columns in {self._table.files[0].path} to read.")
        known = set(map(plain, specs))
        is_excluded = among(self._table.options.exclude)
        self._table.is_expected = functools.cache(lambda x: plain(x) in known or is_excluded(x))
        return Schema({name: self._known.get(name, spec) for name, spec in specs.items()})

    @property
    def _dtypes(self) -> dict[str, FeatureSpec]:
        return {plain(name): spec for name, spec in self._table.options.dtypes}

    @property
    def _known(self) -> dict[str, FeatureSpec]:
        """The model folder's specs, apart from those that `dtypes` overrules."""
        dtypes = self._dtypes

        def agrees(spec: FeatureSpec) -> bool:
            given = dtypes.get(plain(str(spec.name)), spec)
            return given.dtype == spec.dtype and given.time_unit in (None, spec.time_unit)

        return {name: spec for name, spec in self.expected.specs.items() if agrees(spec)}

    def _as_trained_on(self, schema: Schema) -> Schema:
        """`exclude` drops a column, and `dtypes` or `label_keys` may add one."""
        known = self._known
        is_excluded = among(self._table.options.exclude)
        leaves = {}
        stored = {plain(name): name for name in stored_columns(self._table)}
        for key, spec in schema.specs.items():
            name = str(spec.name)
            is_there = stored.pop(plain(name), None) is not None
            if not is_excluded(name) and (is_there or name not in self.expected.not_needed):
                path = (FEATURES, name) if self._label_keys or self._names else schema.paths[key]
                is_label = schema.paths[key][0] == LABELS
                own = known.get(name) or self._survey((name,)).get(name, spec)
                leaves[path if is_label else schema.paths[key]] = own
        asked = {*self._dtypes, *map(plain, self._label_keys)}
        added = tuple(x for key, x in stored.items() if key in asked and not is_excluded(x))
        if added:
            leaves |= {(FEATURES, name): spec for name, spec in self._survey(added).items()}
        return Schema.from_leaves(leaves)

    def _require_known_columns(self, names: frozenset[str]) -> None:
        """A file without a schema shows an absent column only by having none of them."""
        table = self._table
        expected = self.expected
        present = stored_columns(table) if self.expected.schema or expected.marks_nulls else {}
        expected.seen.update(present)
        files = table.described_files() if names else ()
        absent = [
            name
            for name in expected.specs
            if name in names
            and not table.adds(name)
            and all(table.type_of(file, name) is None for file in files)
        ]
        if absent and files and (table.has_schema or len(absent) == len(names) > 1):
            raise Absence(files[0].path, absent, present.keys() - expected.specs.keys())

    def _make_survey(self, only: tuple[str, ...] | None) -> Specs:
        surveys = survey(self._table, SAMPLE_ROWS, only=only, make=ColumnSurvey)
        if surveys and not any(each.rows for each in surveys.values()):
            raise DataError(
                f"There are no rows in {self._table.files[0].path} to infer specs from."
            )
        asked = (*self._names, *self._label_keys, *(only or ()))
        as_asked = {plain(name): name for name in asked if name not in surveys}
        surveys = {as_asked.get(plain(name), name): each for name, each in surveys.items()}
        self._surveys |= surveys
        return {name: x.spec(is_whole=False, may_be_null=True) for name, x in surveys.items()}

    def _require_obeyed_options(self, schema: Schema, mode: str) -> None:
        """`exclude` and `dtypes` steer inference, and given specs must not undo them."""
        options = self._table.options
        if not self._has_features and (options.exclude or options.dtypes):
            is_first = mode == TRAIN and self.expected.schema is None
            require_known_names(self._table, is_strict=is_first, known=self.expected.specs)
        dtypes = {k: x.dtype for k, x in self._dtypes.items()}
        is_excluded = among(options.exclude)
        for spec in (x for x in schema.specs.values() if x.name in self._names):
            name = str(spec.name)
            if is_excluded(name) or dtypes.get(plain(name), spec.dtype) != spec.dtype:
                raise SpecError(
                    f"{'exclude' if is_excluded(name) else 'dtypes'} names {name!r}, but the given "
                    f"specs, or those of the model or its folder, read it as {spec.dtype.name}. "
                    "Make the two agree, or train in a new model folder."
                )

    def _tell(self, filled: set[str]) -> None:
        self._told.add(True)
        seen = [name for name, x in self._surveys.items() if x.has_nulls and name in filled]
        _log.log(
            logging.WARNING if seen else logging.INFO,
            "The specs of %s are inferred, and a feature's nulls become zero or empty%s. Set "
            "feature_spec to choose otherwise.",
            self._table.files[0].path
            + (" and the other files" if len(self._table.files) > 1 else ""),
            f", as in {listing(seen)}" if seen else "",
        )
