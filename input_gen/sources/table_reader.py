"""`TableReader`: opens a generator's table, and infers the specs that it does not give."""

import logging
from collections.abc import Callable, Collection, Sequence

from input_gen.base.errors import DataError, SpecError, listing, unknown
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.formats import open_table
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.survey import ColumnSurvey, survey
from input_gen.formats.tables.table import plain
from input_gen.sources.tables import TableSource
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import LABELS, Schema

_ROWS_TO_INFER_FROM = 50_000
_log = logging.getLogger("input_gen")


class TableReader:
    """It keeps what has been found out, as a generator opens its data many times.

    Args:
        names: Those that the given specs read.
        label_keys: The columns that are labels, if the specs do not say.
    """

    def __init__(
        self,
        files: Sequence[TableFile],
        options: TableOptions,
        names: Sequence[str],
        label_keys: Sequence[str],
    ) -> None:
        self._table = open_table(files, options, [*names, *label_keys])
        self._names, self._label_keys = names, label_keys
        self._surveys: dict[bool, dict[str, ColumnSurvey]] = {}
        self._has_told = False

    def source(
        self,
        settle: Callable[[Callable[[], Schema]], Schema],
        mode: str,
        *,
        has_features: bool,
        may_lack: Collection[str],
    ) -> TableSource:
        """`settle` makes the schema, and is given the way to what the data says of itself.

        Args:
            may_lack: The columns that are not missed if the table lacks them.
        """
        schema = settle(lambda: self._described(only_labels=has_features))
        inferred = {str(spec.name) for spec in schema.specs.values()} - set(self._names)

        def unfilled(key: str, spec: FeatureSpec) -> FeatureSpec:
            is_label = schema.paths[key][0] == LABELS
            return spec.replace(default=None) if is_label and spec.name in inferred else spec

        schema = schema.map(unfilled)
        if not (has_features or self._has_told):
            self._tell({str(x.name) for x in schema.specs.values() if x.default is not None})
        source = TableSource(self._table, schema, mode, inferred)
        source.warn_of_absent_columns(may_lack)
        return source

    def _described(self, *, only_labels: bool) -> Schema:
        if only_labels not in self._surveys:
            only = self._label_keys if only_labels else None
            self._surveys[only_labels] = survey(
                self._table, _ROWS_TO_INFER_FROM, only=only, make=ColumnSurvey
            )
        surveys, path = self._surveys[only_labels], self._table.files[0].path
        if only_labels and not surveys:
            names = [*self._table.columns_of(self._table.files[0]), *self._table.partitions]
            raise SpecError(f"{path}: {unknown('label key', self._label_keys[0], names)}")
        if not any(each.rows for each in surveys.values()):
            raise DataError(f"There are no rows in {path} to infer specs from.")
        as_asked = {plain(x): x for x in (*self._names, *self._label_keys) if x not in surveys}
        specs = {
            as_asked.get(plain(name), name): each.spec(is_whole=False, may_be_null=True)
            for name, each in surveys.items()
        }
        if only_labels:  # A schema must have a feature, though only its labels will be used.
            specs["/".join(specs) + " "] = FeatureSpec((), "bool")
        return Schema(specs)

    def _tell(self, filled: set[str]) -> None:
        self._has_told = True
        seen = [name for name, x in self._surveys[False].items() if x.has_nulls and name in filled]
        _log.log(
            logging.WARNING if seen else logging.INFO,
            "The specs of %s are inferred, and a feature's nulls become zero or empty%s. Set "
            "feature_spec to choose otherwise.",
            self._table.files[0].path + (" and the other files" * (len(self._table.files) > 1)),
            f", as in {listing(seen)}" * bool(seen),
        )
