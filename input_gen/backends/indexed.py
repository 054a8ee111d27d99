"""Data sets that give an example by its number."""

import dataclasses
from typing import Any, NoReturn

import numpy as np

from input_gen.backends.base import Backend
from input_gen.base.errors import DataError, NoSpecs
from input_gen.base.fingerprints import of_values, spread
from input_gen.base.modes import PREDICT
from input_gen.columns.items import Items, as_example, as_pixels_for
from input_gen.columns.lookup import KnownKeys, Lookup
from input_gen.columns.rows import RECORD
from input_gen.registry import register
from input_gen.runtime.graphs import eagerly
from input_gen.sources.arrays import ArraySource, Take, readable
from input_gen.sources.packing import RecordPacker
from input_gen.sources.source import Source
from input_gen.specs.feature_spec import WHOLE_RECORD, FeatureSpec
from input_gen.specs.inference import schema_of_examples, with_wide_class_ids
from input_gen.specs.schema import Schema, flatten_pair
from input_gen.specs.values import as_pair

_EXAMPLES_TO_INFER_FROM, _EXAMPLES_COMPARED = 64, 16


@register("indexed")
class IndexedInputGenerator(Backend):
    """Reads a PyTorch, Hugging Face or Grain data set, an ArrayRecord reader, or a list.

    Args:
        dataset: Anything with `__len__` and `__getitem__`. An item is `(features, labels)`,
            features alone, or the bytes of a serialized `Example`.
        **options: See `InputGenerator`.
    """

    def __init__(self, dataset: Any, **options: Any) -> None:
        super().__init__(**options)
        self.dataset, self._items = dataset, Items(dataset)

    def _open(self, mode: str) -> Source:
        if not (size := len(self._items)):
            raise DataError(f"{self._items.name} has no examples.")
        with eagerly():
            some = self._some(_EXAMPLES_TO_INFER_FROM if self.feature_spec is None else 1)
            is_value = isinstance(self.feature_spec, FeatureSpec) and (
                self.feature_spec.data_format != WHOLE_RECORD and self.feature_spec.name is None
            )
            holds_records = isinstance(some[0], bytes) and not is_value
            schema = self._schema(mode, _no_specs if holds_records else self._described)
            take: Take
            if holds_records:
                take, packer = self._take_records, RecordPacker(schema.specs)
            else:
                schema = self._with_its_labels(schema, some[0], mode)
                take, packer = self._take_values(schema, some[0], mode), None
            source = ArraySource(take, size, schema, mode, packer=packer, fingerprint=self._digest)
        reason = "its examples come from Python code"
        source.traits = dataclasses.replace(source.traits, needs_python=reason, is_in_memory=False)
        return source

    def _some(self, count: int) -> list[Any]:
        rows = spread(len(self._items), max(count, 3))
        return [as_example(self._items.take(np.array([row]))[0]) for row in self._good(rows)][
            :count
        ]

    def _good(self, rows: list[int]) -> list[int]:
        return readable(self._items.take, rows, "row {}".format)

    def _described(self) -> Schema:
        examples = self._some(_EXAMPLES_TO_INFER_FROM)
        return with_wide_class_ids(schema_of_examples(examples))

    def _with_its_labels(self, schema: Schema, first: Any, mode: str) -> Schema:
        if schema.labels is None and isinstance(first, tuple) and mode != PREDICT:
            return Schema(schema.features, self._described().labels)
        return schema

    def _take_values(self, schema: Schema, first: Any, mode: str) -> Take:
        lookup, specs = Lookup(schema, first), schema.specs
        inferred = self._inferred(mode) if self.feature_spec is None else []
        known = KnownKeys(self._items.name, self._described() if inferred else schema, inferred)

        def take(rows: np.ndarray) -> dict[str, Any]:
            examples = [known.check(as_example(each)) for each in self._items.take(rows)]
            found = [lookup.row(each) for each in examples]
            for example, row in zip(examples, found, strict=True):
                if any(x is None for x in row) and (fault := lookup.first_missing(example)):
                    raise fault
            columns = zip(specs.items(), zip(*found, strict=True), strict=True)
            return {key: [as_pixels_for(x, spec) for x in own] for (key, spec), own in columns}

        return take

    def _take_records(self, rows: np.ndarray) -> dict[str, Any]:
        return {RECORD: self._items.take(rows)}

    def _digest(self) -> str:
        """Items that are augmented at random differ each time, so only their number can count."""

        def sample() -> str:
            examples = map(as_pair, self._some(_EXAMPLES_COMPARED))
            return of_values([list(flatten_pair(*each).items()) for each in examples])

        with eagerly():
            first, second = sample(), sample()
        return of_values(len(self._items), first if first == second else self._items.name)


def _no_specs() -> NoReturn:
    raise NoSpecs("The items are serialized records, so feature_spec must say what to read.")
