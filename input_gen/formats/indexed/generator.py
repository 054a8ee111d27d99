"""Data sets that give an example by its number."""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from input_gen.binding import binding_of
from input_gen.engine.columns.from_python import as_pixels_for
from input_gen.engine.conversion import Values
from input_gen.engine.rows import EPOCH, RECORD, Rows, rows_of_ids, with_epoch
from input_gen.engine.source import Origin, ReadOptions, Source
from input_gen.engine.workers.user_code import UserCode
from input_gen.engine.workers.work import Failure, Request, TakeItems
from input_gen.errors import DataError, Mismatch, NoSpecs
from input_gen.formats.arrays.source import ArraySource
from input_gen.formats.indexed.items import as_example, require_indexed, size_of
from input_gen.formats.records.decoder import RecordConverter
from input_gen.generator import BuiltInGenerator
from input_gen.io.fingerprints import of_values, spread
from input_gen.lazy import eagerly
from input_gen.modes import PREDICT
from input_gen.registry import register
from input_gen.specs.feature_spec import WHOLE_RECORD, FeatureSpec
from input_gen.specs.inference import schema_of_examples, with_wide_class_ids
from input_gen.specs.lookup import KnownKeys, Lookup
from input_gen.specs.schema import Schema, flatten_pair
from input_gen.specs.values import as_pair

_EXAMPLES_TO_INFER_FROM = 64
_EXAMPLES_COMPARED = 16
_EXAMPLES_CHECKED = 3

_ToValues = Callable[[list[Any]], Values]


@register("indexed")
class IndexedInputGenerator(BuiltInGenerator):
    """Reads a random-access data set, such as one from PyTorch, Hugging Face or Grain.

    A list or an ArrayRecord reader works too. Set `workers` to fetch the items in other processes.
    The global random generators of `random`, NumPy and PyTorch are seeded from the epoch and the
    item's index, so random augmentation is reproducible.

    Args:
        dataset: Any object with `__len__` and `__getitem__`. An item is `(features, labels)`,
            features alone, or the bytes of a serialized `tf.train.Example`.
        **options: See `InputGenerator`.
    """

    def __init__(self, dataset: Any, **options: Any) -> None:
        super().__init__(**options)
        require_indexed(dataset)
        self.dataset = dataset

    def make_source(self, mode: str) -> Source:
        items = _Items(self.dataset, self.workers, binding_of(self).transform_seed or self.seed)
        with eagerly():
            first = items.some(_EXAMPLES_TO_INFER_FROM if self.feature_spec is None else 1)[0]
            is_value = isinstance(self.feature_spec, FeatureSpec) and (
                self.feature_spec.data_format != WHOLE_RECORD and self.feature_spec.name is None
            )
            if isinstance(first, bytes) and not is_value:
                schema = self._schema(mode, _no_specs)
                converter = RecordConverter(schema, mode, "row {}".format)
                return _IndexedSource(
                    items, lambda x: {RECORD: x}, schema, mode, converter=converter
                )
            schema = self._schema(mode, items.described)
            if schema.labels is None and isinstance(first, tuple) and mode != PREDICT:
                schema = Schema(schema.features, items.described().labels)
            inferred = self._inferred(mode) if self.feature_spec is None else []
            known = KnownKeys(items.name, items.described() if inferred else schema, inferred)
            to_values = functools.partial(_values, schema, Lookup(schema, first), known)
            return _IndexedSource(items, to_values, schema, mode)


class _Items(UserCode):
    """A data set's items.

    Making a dataset looks at a few, for their form and their size. The first pass delivers those
    very values, so that `__getitem__` runs once for each, unless the program has set an attribute
    of the data set in between.
    """

    def __init__(self, dataset: Any, workers: int | None, seed: int) -> None:
        self.size = size_of(dataset)
        self._dataset = dataset
        self._seed = seed
        self._looked_at: dict[int, Any] = {}
        self._attributes: list[Any] = []
        self._for_this_pass: dict[int, Any] = {}
        super().__init__(type(dataset).__name__, TakeItems(dataset), workers)
        if not self.size:
            raise DataError(f"{self.name} has no examples.")

    def begin_a_pass(self) -> None:
        super().begin_a_pass()
        now = _attributes_of(self._dataset)
        is_unchanged = list(map(id, now)) == list(map(id, self._attributes))
        self._for_this_pass = self._looked_at if is_unchanged else {}
        self._looked_at = {}

    def look_at(self, rows: np.ndarray) -> list[Any]:
        """What `take` gives in the first epoch."""
        seen = self._looked_at
        new = [row for row in dict.fromkeys(rows.tolist()) if row not in seen]
        if new:
            seen.update(zip(new, self._fetched(np.array(new), 0), strict=True))
            self._attributes = _attributes_of(self._dataset)
        return [seen[row] for row in rows.tolist()]

    def take(self, rows: np.ndarray, epochs: np.ndarray) -> list[Any]:
        """An item, or the reason why there is none, for each row."""
        if self.watchers or not self._for_this_pass:
            return self._fetched(rows, epochs)
        found = [
            None if epoch else self._for_this_pass.pop(row, None)
            for row, epoch in zip(rows.tolist(), epochs.tolist(), strict=True)
        ]
        others = [at for at, item in enumerate(found) if item is None]
        for at, item in zip(others, self._fetched(rows[others], epochs[others]), strict=True):
            found[at] = item
        return found

    def _fetched(self, rows: np.ndarray, epochs: np.ndarray | int) -> list[Any]:
        seeds = np.stack(np.broadcast_arrays(self._seed % 2**63, epochs, rows), axis=1)
        found = self.each(Request({TakeItems.ROW: rows}, seeds), lambda at: f"row {rows[at]}")
        return [self._fault(each) if isinstance(each, Failure) else each for each in found]

    def described(self) -> Schema:
        return with_wide_class_ids(schema_of_examples(self.some(_EXAMPLES_TO_INFER_FROM)))

    def fingerprint(self) -> str:
        """Items that are augmented at random differ by epoch, so only their number can count."""

        def sample(epoch: int) -> str:
            examples = map(as_pair, self.some(_EXAMPLES_COMPARED, epoch))
            return of_values([list(flatten_pair(*each).items()) for each in examples])

        with eagerly():
            first = sample(0)
            second = sample(1)
            if first != second:
                rows = np.array(spread(self.size, _EXAMPLES_COMPARED))
                self.warn_unless_alike(self.look_at(rows), self._fetched(rows, 0))
        return of_values(self.size, first if first == second else self.name)

    def some(self, count: int, epoch: int = 0) -> list[Any]:
        """Those that fail are refused, or skipped, in their turn."""
        rows = np.array(spread(self.size, max(count, 3)))
        found = self._fetched(rows, epoch) if epoch else self.look_at(rows)
        good = [x for x in found if not isinstance(x, Mismatch)]
        if not good:
            raise DataError(str(found[0].at(f"row {rows[0]}"))) from found[0].__cause__
        return list(map(as_example, good[:count]))

    def _fault(self, failure: Failure) -> Mismatch:
        fault = Mismatch("unreadable", "", f"{self.name} {failure.text}")
        fault.__cause__ = failure.error
        return fault


class _IndexedSource(ArraySource):
    """Each row carries its epoch through the shuffle, as its seeds follow from that."""

    def __init__(
        self, items: _Items, to_values: _ToValues, schema: Schema, mode: str, **options: Any
    ) -> None:
        self._items = items
        self._to_values = to_values
        super().__init__(
            lambda rows: self._checked(items.look_at(rows)),
            items.size,
            schema,
            mode,
            origin=Origin(code=[items], needs_python="its examples come from Python code"),
            fingerprint=items.fingerprint,
            **options,
        )

    def numbered(self, ids: np.ndarray, options: ReadOptions) -> Rows:
        return with_epoch(rows_of_ids(ids), options.epoch)

    def _fetch(self, rows: Rows, ids: np.ndarray) -> Rows:
        return self._converted(ids, self._items.take(ids, rows[EPOCH].to_numpy()))

    def first_faults(self) -> Iterator[Mismatch]:
        ids = np.arange(min(self._items.size, _EXAMPLES_CHECKED))
        _, faults = self.decoder.stored.checked([self._converted(ids, self._items.look_at(ids))])
        return (fault for _, fault in faults)

    def _converted(self, ids: np.ndarray, found: list[Any]) -> Rows:
        return self._converter.rows(ids, lambda own: self._checked(found[own]))

    def _checked(self, found: list[Any]) -> Values:
        for fault in (each for each in found if isinstance(each, Mismatch)):
            raise fault
        return self._to_values(found)


def _attributes_of(value: Any, levels: int = 4) -> list[Any]:
    """Those of an object and of the objects that it holds, in a fixed order."""
    if not (levels and hasattr(value, "__dict__")) or isinstance(value, type | types.ModuleType):
        return []
    own = [*vars(value).values(), *vars(type(value)).values()]
    return own + [x for each in vars(value).values() for x in _attributes_of(each, levels - 1)]


def _values(schema: Schema, lookup: Lookup, known: KnownKeys, items: list[Any]) -> Values:
    examples = [known.check(as_example(each)) for each in items]
    found = [lookup.row(each) for each in examples]
    for example, row in zip(examples, found, strict=True):
        if any(x is None for x in row) and (fault := lookup.first_missing(example)):
            raise fault
    columns = zip(schema.specs.items(), zip(*found, strict=True), strict=True)
    return {key: [as_pixels_for(x, spec) for x in own] for (key, spec), own in columns}


def _no_specs() -> NoReturn:
    raise NoSpecs("The items are serialized records, so feature_spec must say what to read.")
