"""Data sets that give an example by its number."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from input_gen.backends.base import Backend
from input_gen.base.errors import DataError, Mismatch, NoSpecs
from input_gen.base.fingerprints import of_values, spread
from input_gen.base.modes import PREDICT
from input_gen.columns.items import as_example, as_pixels_for, require_indexed, size_of
from input_gen.columns.lookup import KnownKeys, Lookup
from input_gen.columns.rows import EPOCH, ID, RECORD, Rows
from input_gen.registry import register
from input_gen.runtime.graphs import eagerly
from input_gen.sources.arrays import ArraySource
from input_gen.sources.packing import RecordPacker, Values
from input_gen.sources.source import ReadOptions, Source
from input_gen.specs.feature_spec import WHOLE_RECORD, FeatureSpec
from input_gen.specs.inference import schema_of_examples, with_wide_class_ids
from input_gen.specs.schema import Schema, flatten_pair
from input_gen.specs.values import as_pair
from input_gen.workers.user_code import UserCode
from input_gen.workers.work import Failure, Request, TakeItems

_EXAMPLES_TO_INFER_FROM, _EXAMPLES_COMPARED = 64, 16

_ToValues = Callable[[list[Any]], Values]


@register("indexed")
class IndexedInputGenerator(Backend):
    """Reads a random-access data set, such as one from PyTorch, Hugging Face or Grain.

    A list or an ArrayRecord reader works too. Items are fetched in worker processes when that is
    faster. The global random generators of `random`, NumPy and PyTorch are seeded from the epoch
    and the item's index, so random augmentation is reproducible.

    Args:
        dataset: Any object with `__len__` and `__getitem__`. An item is `(features, labels)`,
            features alone, or the bytes of a serialized `tf.train.Example`.
        **options: See `InputGenerator`.
    """

    def __init__(self, dataset: Any, **options: Any) -> None:
        super().__init__(**options)
        require_indexed(dataset)
        self.dataset = dataset

    def _open(self, mode: str) -> Source:
        code = UserCode(
            type(self.dataset).__name__, TakeItems(self.dataset), self.workers, self._code_workers
        )
        items = _Items(code, size_of(self.dataset), self._transform_seed or self.seed)
        with eagerly():
            if type(self.dataset) not in (list, tuple) or self.workers:  # Those run no code.
                code.place(lambda most: items.request(np.array(spread(items.size, most)), 0))
            first = items.some(_EXAMPLES_TO_INFER_FROM if self.feature_spec is None else 1)[0]
            is_value = isinstance(self.feature_spec, FeatureSpec) and (
                self.feature_spec.data_format != WHOLE_RECORD and self.feature_spec.name is None
            )
            if isinstance(first, bytes) and not is_value:
                schema = self._schema(mode, _no_specs)
                packer = RecordPacker(schema.specs)
                return _IndexedSource(items, lambda x: {RECORD: x}, schema, mode, packer=packer)
            schema = self._schema(mode, items.described)
            if schema.labels is None and isinstance(first, tuple) and mode != PREDICT:
                schema = Schema(schema.features, items.described().labels)
            inferred = self._inferred(mode) if self.feature_spec is None else []
            known = KnownKeys(code.name, items.described() if inferred else schema, inferred)
            to_values = functools.partial(_values, schema, Lookup(schema, first), known)
            return _IndexedSource(items, to_values, schema, mode)


class _Items:
    def __init__(self, code: UserCode, size: int, seed: int) -> None:
        if not size:
            raise DataError(f"{code.name} has no examples.")
        self.code, self.size, self._seed = code, size, seed
        self.some = functools.cache(self._some)

    def request(self, rows: np.ndarray, epochs: np.ndarray | int) -> Request:
        seeds = np.stack(np.broadcast_arrays(self._seed % 2**63, epochs, rows), axis=1)
        return Request({TakeItems.ROW: rows}, seeds)

    def take(self, rows: np.ndarray, epochs: np.ndarray | int = 0) -> list[Any]:
        """An item, or the reason why there is none, for each row."""
        found = self.code.each(self.request(rows, epochs), lambda at: f"row {rows[at]}")
        return [self._fault(each) if isinstance(each, Failure) else each for each in found]

    def described(self) -> Schema:
        return with_wide_class_ids(schema_of_examples(self.some(_EXAMPLES_TO_INFER_FROM)))

    def fingerprint(self) -> str:
        """Items that are augmented at random differ by epoch, so only their number can count."""

        def sample(epoch: int) -> str:
            examples = map(as_pair, self._some(_EXAMPLES_COMPARED, epoch))
            return of_values([list(flatten_pair(*each).items()) for each in examples])

        with eagerly():
            first, second = sample(0), sample(1)
        return of_values(self.size, first if first == second else self.code.name)

    def _some(self, count: int, epoch: int = 0) -> list[Any]:
        """Those that fail are refused, or skipped, in their turn."""
        found = self.take(rows := np.array(spread(self.size, max(count, 3))), epoch)
        if not (good := [x for x in found if not isinstance(x, Mismatch)]):
            raise DataError(str(found[0].at(f"row {rows[0]}"))) from found[0].__cause__
        return list(map(as_example, good[:count]))

    def _fault(self, failure: Failure) -> Mismatch:
        fault = Mismatch("unreadable", "", f"{self.code.name} {failure.text}")
        fault.__cause__ = failure.error
        return fault


class _IndexedSource(ArraySource):
    """Each row carries its epoch through the shuffle, as its seeds follow from that."""

    def __init__(
        self, items: _Items, to_values: _ToValues, schema: Schema, mode: str, **options: Any
    ) -> None:
        self._items, self._to_values, code = items, to_values, items.code
        super().__init__(
            lambda rows: self._checked(items.take(rows)),
            items.size,
            schema,
            mode,
            fingerprint=items.fingerprint,
            **options,
        )
        self.decoder.seeded_keys = set(schema.specs) if code.draws else set()
        self.traits = dataclasses.replace(
            self.traits,
            needs_python="its examples come from Python code",
            is_in_memory=False,
            wants_threads=code.is_in_workers,
            example_seconds=code.seconds,
        )

    def numbered(self, ids: np.ndarray, options: ReadOptions) -> Rows:
        return {ID: ids, EPOCH: np.full(len(ids), options.epoch, np.int64)}

    def fetch(self, rows: Rows) -> Rows:
        found = self._items.take(rows[ID], rows[EPOCH])
        return rows | self._packer.rows(rows[ID], lambda own: self._checked(found[own]))

    def _checked(self, found: list[Any]) -> Values:
        for fault in (each for each in found if isinstance(each, Mismatch)):
            raise fault
        return self._to_values(found)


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
