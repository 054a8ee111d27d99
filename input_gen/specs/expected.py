"""`Expected`: what a model folder knows of its data, in the form that a generator reads by."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

from input_gen.errors import DataError, NoSpecs, did_you_mean, listing
from input_gen.specs import dtypes
from input_gen.specs.classes import Classes
from input_gen.specs.feature_spec import FeatureSpec, can_keep_null
from input_gen.specs.schema import FEATURES, LABELS, Schema, beside
from input_gen.specs.structure import Path


class Absence(DataError):
    """Data lacks columns that a model was trained on. `texts` has a message for each."""

    def __init__(self, place: str, names: Sequence[str], others: Collection[str] = ()) -> None:
        def text(own: Sequence[str]) -> str:
            return (
                f"{place} lacks the column {listing(own)}, which the model was trained on."
                f"{did_you_mean(own[0], others)} Restore it. If that is meant, allow it with "
                f"DataChecks(allow_missing=[{own[0]!r}])."
            )

        super().__init__(text(names))
        self.texts = {name: text([name]) for name in names}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Expected:
    """It stands in for inference. Specs that the user gives still win. Columns go by stored name.

    Attributes:
        schema: The stored columns that the model was trained on, unless this is its first data.
        inferred: Those whose specs the user did not give. Their defaults are only for nulls.
        is_strict: Whether the data must have those columns, and no others are read. Data that is
            preprocessed in another way may have others.
        may_lack: The columns that take their default if they are absent.
        not_needed: Those that are left out if they are absent, such as the examples' weights.
        widened: Those of whole numbers that are read as floats this time.
        classes: For the labels that have them.
        only: If it is given, no other columns are wanted.
        side_tables: The same for each `Join`'s table, by its name in `TransformOptions.joins`.
        marks_nulls: Whether every spec that can keeps its nulls.
        seen: It collects the names of all columns that the data is found to have.
    """

    schema: Schema | None = None
    inferred: frozenset[str] = frozenset()
    is_strict: bool = False
    may_lack: frozenset[str] = frozenset()
    not_needed: frozenset[str] = frozenset()
    widened: frozenset[str] = frozenset()
    classes: Mapping[str, Classes] = dataclasses.field(default_factory=dict)
    only: frozenset[str] | None = None
    side_tables: Mapping[str, "Expected"] = dataclasses.field(default_factory=dict)
    marks_nulls: bool = False
    seen: set[str] = dataclasses.field(default_factory=set, compare=False)

    @property
    def specs(self) -> dict[str, FeatureSpec]:
        if self.schema:
            return {str(x.name): x for x in self.schema.specs.values()}
        return {}

    def names_of(self, side: str) -> list[str]:
        """Those of the features, or of the labels."""
        known = self.schema.specs.items() if self.schema else ()
        return [str(spec.name) for key, spec in known if key.partition("/")[0] == side]

    def described(self, describe: Callable[[], Schema], asked: Collection[str]) -> Schema:
        """What the data says of its shapes and its storage, with the columns and types known.

        Args:
            asked: Columns that the user has named, and that stay though they are new.
        """
        try:
            own = describe()
        except NoSpecs:
            if self.schema is None:
                raise
            return self.schema
        names = {str(spec.name) for spec in own.specs.values()}
        known = self.specs
        self.seen.update(names)
        if self.schema is None:
            return own
        paths = {spec.name: self.schema.paths[key] for key, spec in self.schema.specs.items()}
        leaves = {}
        for key, spec in own.specs.items():
            path = own.paths[key]
            name = str(spec.name)
            is_typed = name in self.inferred and _is_plain(spec) and _is_plain(known[name])
            if is_typed and spec.dtype != known[name].dtype:
                spec = spec.replace(dtype=known[name].dtype, default=None, pad_value=None)
            is_asked = any(f"{name}/".startswith(f"{each}/") for each in asked)
            if name in self.names_of(LABELS) and own.labels is None and not asked:
                path = paths[name]
            if name in known or is_asked or path[0] == LABELS or not self.is_strict:
                leaves[path] = spec
        wanted = self.names_of(FEATURES) if self.is_strict else ()
        absent = [name for name in wanted if name not in names and name not in self.not_needed]
        refused = [name for name in absent if name not in self.may_lack]
        if refused:
            raise Absence("The data", refused, names - known.keys())
        leaves |= {paths[name]: with_a_default(known[name]) for name in absent}
        return Schema.from_leaves(leaves)

    def applied_to(self, schema: Schema) -> Schema:
        """The specs to read by, from those that are settled."""
        if not (self.widened or self.may_lack or self.only or self.marks_nulls):
            return schema
        leaves: dict[Path, FeatureSpec] = {}
        paths = set(schema.paths.values())
        for key, spec in schema.specs.items():
            path = schema.paths[key]
            if spec.name in self.widened and spec.dtype.is_integer:
                spec = spec.replace(dtype=dtypes.float64)
            if spec.name in self.may_lack and path[0] == FEATURES:
                spec = with_a_default(spec)
            has_room = len(path) > 1 and beside(path, "is_null") not in paths
            if self.marks_nulls and has_room and can_keep_null(spec):
                spec = spec.replace(keep_null=True)
            # A schema must have a feature, and a mask needs its image.
            if self.only is None or spec.name in self.only or spec.fit or not leaves:
                leaves[path] = spec
        return Schema.from_leaves(leaves)


def with_a_default(spec: FeatureSpec) -> FeatureSpec:
    if can_keep_null(spec) or spec.default is not None:
        return spec
    return spec.replace(
        default=() if None in spec.shape else b"" if spec.dtype == dtypes.string else 0
    )


def _is_plain(spec: FeatureSpec) -> bool:
    """Whether it is a value or a list, whose dtype does not say how it is stored or scaled."""
    return len(spec.shape) <= 1 and not spec.data_format
