"""`analyze`: counts, moments, quantiles and vocabularies of a generator's features, in one pass."""

import collections
import contextlib
import dataclasses
import math
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from input_gen.batches import batches_of
from input_gen.binding import is_transformed, transform_options, with_transforms
from input_gen.engine.columns.unbatching import parts_of, rows_in
from input_gen.engine.job import BEGINNING, Job, Opened
from input_gen.engine.placement import Placement
from input_gen.errors import DataError, whole_number
from input_gen.generator import InputGenerator
from input_gen.inspection.sketches import Moments, Quantiles, Vocabulary
from input_gen.io.fingerprints import of_values
from input_gen.io.storage import PathLike, as_path, read_document, write_document
from input_gen.modes import TRAIN, as_mode
from input_gen.opening import open_input
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.specs.feature_spec import unpadded
from input_gen.specs.files import from_json, to_json
from input_gen.specs.schema import FEATURES, LABELS, beside, flatten_pair, stored_name
from input_gen.specs.values import as_pair
from input_gen.transforms.options import TransformOptions
from input_gen.transforms.schema_steps import Unpadded

_VERSION = 1
_BATCH_EXAMPLES = 4096
_BATCH_BYTES = 2**23
_LONGEST_WORD = 256
_MOST_FLOATS_LISTED = 100
_MOST_PLACES_DESCRIBED = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Analysis:
    """Holds the statistics that `analyze` computed.

    The statistics of one feature or label are a dict with these keys. A statistic that does not
    apply is `None`.

    - `dtype`: the name of the dtype.
    - `count`: the total number of values. A default counts unless the spec has `keep_null`, and
      padding counts only if there is preprocessing.
    - `length`: the smallest and largest number of values in one example.
    - `not_finite`: the number of NaN and infinite values, which the others leave out.
    - `mean`, `deviation`: the mean and standard deviation of all values.
    - `means`, `deviations`: the same for each element, for a fixed shape of up to 4,096.
    - `quantiles`: 101 percentiles, from the minimum to the maximum. They are exact for up to 16,384
      values, and otherwise within about 0.1% in rank.
    - `vocabulary`, `vocabulary_counts`: the most frequent values in order, and their counts.
      Strings over 256 bytes are left out, and floats are listed only if at most 100 differ. Beyond
      40,000 distinct values, a count may be too low by 1/20,000 of all values.
    - `is_vocabulary_complete`: whether `vocabulary` lists every value.
    - `distinct`: the number of distinct values, or a lower bound if there are very many.

    Attributes:
        examples: The number of examples that were read.
        features: A dict from each feature's name to its statistics.
        labels: A dict from each label's name to its statistics.
        feature_spec: The specs with which the features were read, or `None` if preprocessing or a
            transform changed the examples.
        label_spec: The specs with which the labels were read, or `None` in the same case.
        origin: A digest of the data's file names, sizes and specs, which identifies the data.
    """

    examples: int
    features: dict[str, dict[str, Any]]
    labels: dict[str, dict[str, Any]]
    feature_spec: Any
    label_spec: Any
    origin: str

    def save(self, path: PathLike) -> None:
        """Writes the analysis to a JSON file."""
        write_document(path, "analysis", _VERSION, as_json(self))

    @classmethod
    def load(cls, path: PathLike) -> "Analysis":
        """Reads an analysis from a JSON file that `save` wrote."""
        document = read_document(path := as_path(path), "analysis", _VERSION)
        try:
            fields = {field.name: document[field.name] for field in dataclasses.fields(cls)}
        except KeyError as error:
            raise DataError(f"{path} lacks the field {error}. Analyze the data again.") from None
        return cls(
            **fields | {x: from_json(fields[x], path) for x in fields if x.endswith("_spec")}
        )


def as_json(analysis: Analysis) -> dict[str, Any]:
    return {k: to_json(x) if k.endswith("_spec") else x for k, x in vars(analysis).items()}


def analyze(
    generator: InputGenerator,
    mode: str = TRAIN,
    *,
    max_examples: int | None = None,
    max_vocabulary: int = 10_000,
) -> Analysis:
    """Computes statistics and vocabularies for a generator's features and labels.

    It makes one pass in bounded memory, and sees the data after any preprocessing.

    Args:
        generator: The input to analyze.
        mode: The mode in which to read the data.
        max_examples: The number of examples after which to stop; by default all are read. It is
            required for a generator that never ends.
        max_vocabulary: How many of each feature's most frequent values to list.

    Returns:
        An `Analysis`.
    """
    whole_number("max_vocabulary", max_vocabulary, least=1)
    return _analyze(generator, as_mode(mode), max_examples, max_vocabulary, shuffles=False)


def analyze_a_sample(generator: InputGenerator, rows: int, max_vocabulary: int) -> Analysis:
    """Of so many shuffled training examples."""
    return _analyze(generator, TRAIN, rows, max_vocabulary, shuffles=True)


def _analyze(
    generator: InputGenerator,
    mode: str,
    max_examples: int | None,
    max_vocabulary: int,
    *,
    shuffles: bool,
) -> Analysis:
    unbatched = TransformOptions(transform_options(generator).transforms)
    generator = with_transforms(generator, unbatched)
    opened = open_input(generator, mode).checked()
    is_as_stored = not (opened.preprocessors or is_transformed(generator))
    schema = opened.source.schema
    left = math.inf if max_examples is None else whole_number("max_examples", max_examples, least=1)
    job = _one_pass(generator, opened, shuffles)
    counted = max(max_vocabulary, int(left) // 4) if shuffles else max_vocabulary

    seen: dict[tuple[str, ...], _Feature] = {}
    examples = 0
    marked = {schema.paths[k] for k, x in schema.specs.items() if x.keep_null}
    batches = batches_of(job, BEGINNING, keeps_sparse=True)
    bar = tqdm(desc="Analyzing", unit=" examples", delay=2, disable=None, leave=False)
    with bar, contextlib.closing(batches):
        for batch in batches:
            leaves = flatten_pair(*as_pair(batch))
            count = int(min(rows_in(next(iter(leaves.values()))), left - examples))
            for path, leaf in leaves.items():
                if path not in seen:
                    seen[path] = _Feature(counted)
                is_null = leaves.get(beside(path, "is_null")) if path in marked else None
                seen[path].add(parts_of(leaf), count, is_null)
            bar.update(count)
            examples = examples + count
            if examples >= left:
                break
    if not examples:
        raise DataError("There is no example to analyze.")
    features, labels = (
        {stored_name(k): x.facts(max_vocabulary) for k, x in seen.items() if k[0] == side}
        for side in (FEATURES, LABELS)
    )
    return Analysis(
        examples=examples,
        features=features,
        labels=labels,
        feature_spec=schema.features if is_as_stored else None,
        label_spec=schema.labels if is_as_stored else None,
        origin=origin_of(opened),
    )


def origin_of(opened: Opened) -> str:
    return of_values(repr(opened.source.identity()), repr(opened.source.schema.specs))


def _one_pass(generator: InputGenerator, opened: Opened, shuffles: bool) -> Job:
    size = opened.batch_size
    source = opened.source
    if not opened.preprocessors:  # Preprocessing expects the batches that it gets in training.
        fitting = _BATCH_BYTES // source.row_bytes
        size = max(min(fitting, _BATCH_EXAMPLES, source.size.examples or size), 1)
        if any(unpadded(spec) != spec for spec in source.schema.specs.values()):
            reader = with_transforms(generator, transform_options(generator).then(Unpadded()))
            opened = open_input(reader, opened.mode)
    order = Order(seed=opened.order.seed)
    if shuffles:
        order = dataclasses.replace(order, trains=True, shuffle=True, epochs=1)
    opened = dataclasses.replace(opened, order=order, remainder="keep", service=None)
    return Job(opened, Placement(Shard(), size))


class _Feature:
    def __init__(self, max_vocabulary: int) -> None:
        self._dtype = np.dtype(object)
        self._count = 0
        self._least = math.inf
        self._most = 0
        self._moments = Moments(1)
        self._quantiles = Quantiles()
        self._places: Moments | None = None
        self._vocabulary: Vocabulary | None = Vocabulary(max_vocabulary)

    def add(self, parts: dict[str, np.ndarray], rows: int, is_null: np.ndarray | None) -> None:
        values, lengths = _values_of(parts, rows)
        if is_null is not None and "" in parts:
            values = values[~is_null[:rows]]
        is_first = not self._count
        self._dtype = values.dtype
        self._count += values.size
        self._least = min(self._least, lengths.min())
        self._most = max(self._most, lengths.max())
        if values.dtype == object:
            self._add_words(values.ravel())
            return
        numbers = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
        self._moments.add(numbers.reshape(-1, 1))
        self._quantiles.add(numbers[np.isfinite(numbers)])
        if self._least != self._most or not 1 < self._most <= _MOST_PLACES_DESCRIBED:
            self._places = None
        elif is_first or self._places:
            self._places = self._places or Moments(int(self._most))
            self._places.add(numbers.reshape(-1, int(self._most)))
        if self._vocabulary:
            is_exact = values.dtype.kind in "biu"
            distinct, counts = np.unique(values if is_exact else numbers, return_counts=True)
            self._vocabulary.add(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
            is_varied = not is_exact and (
                len(self._vocabulary.commonest()) > _MOST_FLOATS_LISTED
                or not np.isfinite(distinct).all()
            )
            if is_varied or values.ndim > 2:  # Those are measures or pixels, and not names.
                self._vocabulary = None

    def _add_words(self, values: np.ndarray) -> None:
        assert self._vocabulary
        counts = collections.Counter(values.tolist())
        words = {word: count for word, count in counts.items() if len(word) <= _LONGEST_WORD}
        self._vocabulary.add(words)
        self._vocabulary.is_exact &= len(words) == len(counts)

    def facts(self, max_vocabulary: int) -> dict[str, Any]:
        is_text = self._dtype.hasobject
        finite = int(self._moments.count[0])
        commonest = self._vocabulary.commonest()[:max_vocabulary] if self._vocabulary else []
        distinct = self._vocabulary.distinct if self._vocabulary else None
        is_complete = bool(self._vocabulary and self._vocabulary.is_complete)
        words = [x.decode(errors="surrogateescape") if is_text else x for x, _ in commonest]
        return {
            "dtype": "string" if is_text else self._dtype.name,
            "count": self._count,
            "length": [int(self._least), int(self._most)],
            "not_finite": 0 if is_text else self._count - finite,
            "mean": float(self._moments.mean[0]) if finite else None,
            "deviation": float(self._moments.deviation[0]) if finite else None,
            "means": self._places and self._places.mean.tolist(),
            "deviations": self._places and self._places.deviation.tolist(),
            "quantiles": self._quantiles.percentiles() or None,
            "vocabulary": words if self._vocabulary else None,
            "vocabulary_counts": [count for _, count in commonest] if self._vocabulary else None,
            "is_vocabulary_complete": is_complete and distinct == len(words),
            "distinct": distinct,
        }


def _values_of(parts: dict[str, np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The values of a batch's first rows, and how many of them each of those has."""
    if "" in parts:
        return parts[""][:rows], np.full(rows, math.prod(parts[""].shape[1:]))
    if "_indices" in parts:
        owners = parts["_indices"][:, 0]
        return parts["_values"][owners < rows], np.bincount(owners, minlength=rows)[:rows]
    values, *levels = parts.values()
    edges = np.arange(rows + 1)
    for splits in levels:
        edges = splits[edges]
    return values[: edges[-1]], np.diff(edges) * math.prod(values.shape[1:])
