"""`check_generator`: proves the promises for one generator, on a small set of data."""

import collections
import hashlib
import itertools
import math
from collections.abc import Callable
from typing import Any

from input_gen.binding import derived, transform_options
from input_gen.engine.columns.unbatching import examples_in, parts_of
from input_gen.engine.source import Input, ReadOptions, Source
from input_gen.engine.steps.runner import Runner
from input_gen.engine.workers.user_code import watching_draws
from input_gen.errors import DataError, SpecError
from input_gen.generator import InputGenerator
from input_gen.inspection.batches import looking_at
from input_gen.lazy import eagerly
from input_gen.modes import EVAL, PREDICT, TRAIN
from input_gen.opening import open_input
from input_gen.order.shares import Shard
from input_gen.specs.schema import SHAPE, beside, flatten_pair, kept_beside
from input_gen.specs.structure import Path
from input_gen.specs.values import as_pair
from input_gen.transforms.pack import Pack, marks_of

_MOST_EXAMPLES = 5000
_HOSTS = 3
_BATCHES_IN_AN_EPOCH = 3
_EXAMPLES_THAT_SHOW_A_SHUFFLE = 10


def check_generator(make_generator: Callable[[], InputGenerator]) -> None:
    """Tests that a generator keeps input-gen's guarantees.

    It checks that the data matches its specs, that runs are reproducible, that each mode and each
    epoch gives the right examples, that shards neither overlap nor miss an example, and that
    training resumes at the exact batch.

    Args:
        make_generator: A function that returns a new generator on each call. The data may have at
            most 5,000 examples, and a few dozen distinct ones work best. The check overrides the
            generator's `batch_size` and `num_epochs`.

    Raises:
        AssertionError: If a guarantee is broken. The message names the first such guarantee.
    """
    trial = _Trial(make_generator)
    promises = {
        "5 (checked)": trial.checked,
        "2 (reproducible)": trial.reproducible,
        "1 (modes)": trial.modes,
        "2 (reproducible epochs)": trial.epochs,
        "3 (sharded)": trial.sharded,
        "4 (resumable)": trial.resumable,
    }
    for name, check in promises.items():
        try:
            check()
        except (_Broken, DataError, SpecError) as error:
            raise AssertionError(f"Promise {name} is broken: {error}") from error


class _Broken(Exception):
    pass


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Broken(otherwise)


class _Trial:
    def __init__(self, make_generator: Callable[[], InputGenerator]) -> None:
        self._make = make_generator
        self._batch_size = 1

    def checked(self) -> None:
        source = open_input(self._make(), TRAIN).checked().source
        # A mixture samples, and a generator that takes a seed may make up new examples.
        self._has_epochs = isinstance(source, Source) and source.origin.repeats_itself
        self._random = _random_paths(source)
        if isinstance(source, Source) and _draws(source):
            self._random = set(source.schema.paths.values())
            self._has_epochs &= source.count(ReadOptions(has_epochs=True)) is not None
        self._is_packed = any(isinstance(each, Pack) for each in source.origin.made_by)
        self._stored = {TRAIN: self._examples(TRAIN, shuffle=False), EVAL: self._examples(EVAL)}
        rows = len(self._rows(TRAIN, shuffle=False) if self._is_packed else self._stored[TRAIN])
        self._batch_size = math.ceil(rows / (_BATCHES_IN_AN_EPOCH - 0.5))

    def reproducible(self) -> None:
        _expect(
            self._examples(EVAL) == self._stored[EVAL], "two evaluations give different examples."
        )
        self._unbroken = self._batches(TRAIN, num_epochs=2)
        _expect(
            self._batches(TRAIN, num_epochs=2) == self._unbroken,
            "two runs with one seed give different batches. Take all randomness from `seed`.",
        )

    def modes(self) -> None:
        generator = self._generator()
        count = len(self._rows(EVAL) if self._is_packed else self._stored[EVAL])
        again = [list(looking_at(generator, EVAL)) for _ in range(2)]
        sizes = [sum(map(_size_of, each)) for each in again]
        _expect(
            sizes == [count, count], f"two passes of one object hold {sizes} examples, not {count}."
        )
        declared = generator.num_examples(EVAL)
        _expect(
            declared in (None, count), f"num_examples says {declared}, but a pass holds {count}."
        )
        for batch in itertools.islice(looking_at(generator, PREDICT), 1):
            _expect(not isinstance(batch, tuple), "predict yields labels.")
        endless = self._generator(num_epochs=None)
        steps = 3 * _BATCHES_IN_AN_EPOCH
        batches = itertools.islice(looking_at(endless, TRAIN), steps)
        found = list(map(_size_of, batches))
        bucket = transform_options(generator).bucket(TRAIN)
        wanted = found if bucket and bucket.tokens_per_batch else [self._batch_size] * steps
        _expect(
            len(found) == steps and found == wanted, f"endless training gives batches of {found}."
        )

    def epochs(self) -> None:
        if not self._has_epochs:
            return
        stored = self._stored[TRAIN]
        both = self._examples(TRAIN, num_epochs=2, shuffle=True)
        first = both[: len(stored)]
        second = both[len(stored) :]
        _expect(
            sorted(first) == sorted(second) == sorted(stored),
            "an epoch does not hold each example once.",
        )
        if len(set(stored)) >= _EXAMPLES_THAT_SHOW_A_SHUFFLE:
            _expect(first != second, "two epochs have the same order.")

    def sharded(self) -> None:
        for mode in (EVAL, TRAIN) if self._has_epochs else (EVAL,):
            shards = [self._examples(mode, Shard(index, _HOSTS)) for index in range(_HOSTS)]
            found = collections.Counter(itertools.chain(*shards))
            wanted = collections.Counter(self._stored[mode])
            _expect(
                found == wanted,
                f"{_HOSTS} shards in {mode} have {(found - wanted).total()} examples too many, "
                f"and lack {(wanted - found).total()}.",
            )

    def resumable(self) -> None:
        last = len(self._unbroken)  # Batches that are counted in tokens may be many.
        for step in range(last, 0, -math.ceil(last / (2 * _BATCHES_IN_AN_EPOCH)))[::-1]:
            _expect(
                self._batches(TRAIN, start_step=step, num_epochs=2) == self._unbroken[step:],
                f"start_step={step} does not continue the unbroken stream.",
            )

    def _generator(self, **options: Any) -> InputGenerator:
        usual = {"batch_size": self._batch_size, "num_epochs": 1, "remainder": "keep"}
        return derived(self._make(), **usual | options, service=None)

    def _batches(self, mode: str, start_step: int = 0, **options: Any) -> list[str]:
        generator = self._generator(**options)
        batches = looking_at(generator, mode, start_step=start_step)
        return [_digest(flatten_pair(*as_pair(batch))) for batch in batches]

    def _examples(self, mode: str, shard: Shard | None = None, **options: Any) -> list[str]:
        """Each example's digest, free of padding and of all that is meant to be random."""
        rows = self._rows(mode, shard, **options)
        examples = [x for row in rows for x in _segments(row)] if self._is_packed else rows
        return [
            _digest({k: x for k, x in each.items() if k not in self._random}) for each in examples
        ]

    def _rows(self, mode: str, shard: Shard | None = None, **options: Any) -> list[dict[Path, Any]]:
        plain = dict.fromkeys(("preprocess_fn", "out_feature_spec", "out_label_spec", "model"))
        generator = self._generator(batch_size=1, **plain, **options)
        generator = derived(generator, batching=transform_options(generator).pack)
        most = _MOST_EXAMPLES * (generator.num_epochs or 1)
        batches = itertools.islice(looking_at(generator, mode, shard=shard), most + 1)
        leaves = [flatten_pair(*as_pair(batch)) for batch in batches]
        if len(leaves) > most:
            raise ValueError(
                f"check_generator needs data that ends within {_MOST_EXAMPLES:,} examples."
            )
        return leaves


def _draws(source: Source) -> bool:
    """Whether its Python code draws from the global random generators for any example."""
    if not source.origin.code:
        return False
    with eagerly(), watching_draws(source.origin.code) as draws:
        for _ in source.scan(ReadOptions(source.block_rows), source.fetch):
            if draws.seen:
                break
    return draws.seen


def _random_paths(source: Input) -> set[Path]:
    """What a seed decides: random crops, a PyMap with `rng`, and all that follows from those."""
    schema = source.schema
    if not isinstance(source, Source):
        return {schema.paths[key] for key, spec in schema.specs.items() if spec.fit}
    _, columns = Runner(source, crops_at_random=True).examples[-1].whole()
    found = set()
    for key, path in schema.paths.items():
        if columns[key].is_random or key in source.decoder.seeded_keys:
            found.add(path)
        for suffix in kept_beside(schema.specs[key]):
            if suffix == SHAPE and columns[key].has_random_sizes:
                found.add(beside(path, suffix[1:]))
            if suffix != SHAPE and columns[key + suffix].is_random:
                found.add(beside(path, suffix[1:]))
    return found


def _segments(row: dict[Path, Any]) -> list[dict[Path, Any]]:
    """The examples in a packed row."""
    ids = {path: row[marks_of(path)[0]] for path in row if marks_of(path)[0] in row}
    count = max(int(each.max()) for each in ids.values())
    return [{path: row[path][own == n] for path, own in ids.items()} for n in range(1, count + 1)]


def _size_of(batch: Any) -> int:
    return sum(1 for _ in examples_in(batch))


def _digest(leaves: dict[Any, Any]) -> str:
    digest = hashlib.sha256()
    parts = {(path, name): x for path, leaf in leaves.items() for name, x in parts_of(leaf).items()}
    for path, array in sorted(parts.items()):
        digest.update(repr((path, array.shape)).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.hexdigest()
