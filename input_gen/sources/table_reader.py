"""`TableReader`: opens a generator's table, and infers the specs that it does not give."""

import functools
import logging
from collections.abc import Callable, Collection, Sequence

from input_gen.base.errors import DataError, SpecError, listing, unknown
from input_gen.base.modes import TRAIN
from input_gen.formats.tables.column_survey import ColumnSurvey
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.formats import open_table
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.sampling import SAMPLE_ROWS
from input_gen.formats.tables.survey import among, require_known_names, stored_columns, survey
from input_gen.formats.tables.table import plain
from input_gen.sources.table_decoder import Inferred, TableDecoder
from input_gen.sources.tables import TableSource
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import Hidden, with_hidden
from input_gen.specs.schema import LABELS, Schema, Specs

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
        self._names, self._label_keys, self._has_features = names, label_keys, has_features
        self._surveys: dict[str, ColumnSurvey] = {}
        self._survey = functools.cache(self._make_survey)
        self._has_told = False

    def source(
        self,
        settle: Callable[[Callable[[], Schema]], Schema],
        mode: str,
        hidden: Hidden,
        *,
        may_lack: Collection[str],
    ) -> TableSource:
        """`settle` makes the schema, and is given the way to what the data says of itself.

        Args:
            may_lack: The columns that are not missed if the table lacks them.
        """
        schema = settle(self._labels if self._has_features else self._everything)
        self._require_obeyed_options(schema, mode)
        names = frozenset(str(spec.name) for spec in schema.specs.values()) - set(self._names)

        def unfilled(key: str, spec: FeatureSpec) -> FeatureSpec:
            is_label = schema.paths[key][0] == LABELS
            return spec.replace(default=None) if is_label and spec.name in names else spec

        schema = schema.map(unfilled)
        if not (self._has_features or self._has_told):
            self._tell({str(x.name) for x in schema.specs.values() if x.default is not None})
        inferred = Inferred(
            names,
            guessed=frozenset(name for name in names if self._surveys[name].is_guess),
            empty=frozenset(name for name in names if self._surveys[name].is_empty),
        )
        whole = Schema(with_hidden(schema.features, hidden), schema.labels)
        source = TableSource(self._table, whole, mode, inferred)
        source.warn_of_absent_columns(may_lack)
        return source

    def specs_of(self, keys: Sequence[str], what: str) -> Specs:
        """The inferred specs of these columns alone, whatever the others hold."""
        if not (specs := self._survey(tuple(keys))):
            path, names = self._table.files[0].path, stored_columns(self._table)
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
        if not (specs := self._survey(None)):
            raise DataError(f"There are no rows or columns in {self._table.files[0].path} to read.")
        known, is_excluded = set(map(plain, specs)), among(self._table.options.exclude)
        self._table.is_expected = functools.cache(lambda x: plain(x) in known or is_excluded(x))
        return Schema(specs)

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
            require_known_names(self._table, is_strict=mode == TRAIN)
        dtypes, is_excluded = {plain(k): x.dtype for k, x in options.dtypes}, among(options.exclude)
        for spec in (x for x in schema.specs.values() if x.name in self._names):
            name = str(spec.name)
            if is_excluded(name) or dtypes.get(plain(name), spec.dtype) != spec.dtype:
                raise SpecError(
                    f"{'exclude' if is_excluded(name) else 'dtypes'} names {name!r}, but the given "
                    f"specs, or those of the model or its folder, read it as {spec.dtype.name}. "
                    "Make the two agree, or train in a new model folder."
                )

    def _tell(self, filled: set[str]) -> None:
        self._has_told = True
        seen = [name for name, x in self._surveys.items() if x.has_nulls and name in filled]
        _log.log(
            logging.WARNING if seen else logging.INFO,
            "The specs of %s are inferred, and a feature's nulls become zero or empty%s. Set "
            "feature_spec to choose otherwise.",
            self._table.files[0].path + (" and the other files" * (len(self._table.files) > 1)),
            f", as in {listing(seen)}" * bool(seen),
        )
