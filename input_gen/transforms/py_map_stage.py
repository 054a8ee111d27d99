"""`PythonMap`: the stage of a `PyMap`.

It works when rows are fetched, which is after the shuffle unless a later step changes the count. So
the shuffle buffer holds stored rows, and a resumed run computes nothing for those that it passes.
"""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import any_is_random, empties
from input_gen.engine.columns.from_python import as_pixels_for, value_bytes
from input_gen.engine.columns.varying import Varying, examples_of
from input_gen.engine.conversion import ValueConverter, Values, encoded_keys
from input_gen.engine.rows import EPOCH, Rows, concatenate, ids_of, in_pieces
from input_gen.engine.source import (
    Origin,
    ReadOptions,
    Source,
    Task,
    Wrapper,
    with_epochs,
)
from input_gen.engine.steps.runner import Runner, with_objects
from input_gen.engine.steps.step_list import StepList
from input_gen.engine.workers.user_code import UserCode
from input_gen.engine.workers.work import Failure, MapExamples, Request
from input_gen.errors import DataError, SpecError, listing
from input_gen.lazy import eagerly
from input_gen.specs.hidden import BARE, with_hidden
from input_gen.specs.schema import FEATURES, Columns, Schema, stored_name
from input_gen.specs.structure import Path, flatten
from input_gen.transforms.each import leaves_of
from input_gen.transforms.py_map import PyMap

_SAMPLE_ROWS = 32
_SAMPLE_BYTES = 2**25
_ROWS_REPEATED = 8
_INFERRED = (
    " That spec follows from the first results of {}. To state another, give PyMap a feature_spec "
    "or a label_spec."
)


class PythonMap(Wrapper):
    """The last of `steps` is the `PyMap`, and each of those before it makes one example of each.

    Args:
        workers: The generator's option.
        is_counted: Whether a later stage counts or keeps the results, before the shuffle.
    """

    def __init__(
        self,
        inner: Source,
        steps: StepList,
        workers: int | None,
        *,
        is_counted: bool,
    ) -> None:
        super().__init__(inner)
        for fault in inner.first_faults():
            raise DataError(str(fault))
        place, step = steps.placed[-1]
        self._steps = steps
        self._step = cast(PyMap, step)
        self._is_counted = is_counted
        self.is_lazy = True
        self._place = inner.decoder.stored.place_of
        self._runner = Runner(inner, steps[:-1], crops_at_random=True)
        before = self._runner.examples[-1]
        visible = {path: column for path, (_, column) in before.features().items()}
        hidden = before.hidden_columns()
        self._decode = self._runner.compiled([with_objects(visible), hidden, before.seeds(place)])
        self._has_labels = before.schema.labels is not None
        self._code = UserCode(str(step), MapExamples(self._step.fn, steps.mode), workers)
        with eagerly():
            given, results = self._first_examples()
        features = {path: spec for path, (spec, _) in before.features().items()}
        made = Schema.from_leaves(self._step.result_specs(features, given, results))
        whole = Schema(with_hidden(made.features, before.hidden), made.labels)
        passing = flatten(before.hidden, (FEATURES,))
        self._paths = {
            key: (FEATURES,) if path == (FEATURES, BARE) else path
            for key, path in whole.paths.items()
            if path not in passing
        }
        specs = {key: whole.specs[key] for key in self._paths}
        first = {key: results[0].get(path) for key, path in self._paths.items()}
        encoded = encoded_keys(specs, first)
        self._converter = ValueConverter(whole, steps.mode, self._place, encoded, empties(hidden))
        decoder = self._converter.decoder
        inferred = (key for key, path in self._paths.items() if path not in self._step.stated_specs)
        decoder.notes = {str(specs[key].name): _INFERRED.format(step) for key in inferred}
        decoder.row_bytes = max(inner.row_bytes, sum(map(value_bytes, results)) // len(results))
        has_random_input = any_is_random(visible) or inner.decoder.seeded_keys
        if has_random_input or step.is_seeded:
            decoder.seeded_keys = set(specs)
        self.decoder = decoder

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        return with_epochs(self.inner.read(units, options), options)

    def fetch(self, rows: Rows) -> Rows:
        pieces = in_pieces(self.inner.fetch(rows), self._runner.piece_rows)
        return concatenate(list(map(self._mapped, pieces))).append_column(EPOCH, rows[EPOCH])

    def divided(self, share: Callable[[Source], Source]) -> Source:
        return self.over(self.inner.divided(share))

    def _origin_from(self, inner: Origin) -> Origin:
        is_random = self._is_counted and bool(self.decoder.seeded_keys)
        return inner._replace(
            needs_python=f"{self._step} is Python code",
            code=[*inner.code, self._code],
            repeats_itself=inner.repeats_itself and not is_random,
            content_key=None,
            made_by=(*inner.made_by, self._steps),
        )

    def _request(self, rows: Rows) -> tuple[Request, Columns]:
        """What the function gets, and the hidden columns, which pass it by."""
        visible, hidden, seeds = self._runner.explained(self._decode, [rows])
        inputs = {p: examples_of(x) if isinstance(x, Varying) else x for p, x in visible.items()}
        return Request(inputs, seeds), hidden

    def _results(self, request: Request, ids: np.ndarray) -> list[dict[Path, Any]]:
        step = self._step
        results = []
        for at, each in enumerate(self._code.each(request, lambda at: self._place(int(ids[at])))):
            if isinstance(each, Failure):
                message = f"{self._place(int(ids[at]))}: {step} {each.text}"
                raise DataError(message) from each.error
            try:
                results.append(leaves_of(each, step, self._has_labels, self._steps.mode))
            except SpecError as error:
                raise SpecError(f"{self._place(int(ids[at]))}: {error}") from None
        return results

    def _mapped(self, rows: Rows) -> Rows:
        request, hidden = self._request(rows)
        results = self._results(request, ids_of(rows))
        known = set(self._paths.values())
        for at, each in enumerate(results):
            if not known.issuperset(each):
                raise DataError(
                    f"{self._place(int(ids_of(rows)[at]))}: {self._step} gives "
                    f"{listing(map(stored_name, each.keys() - known))}, which its first results "
                    "lack. Return the same keys for every example."
                )

        def values(some: slice) -> Values:
            numbers = np.arange(len(results))[some]
            found = {key: ops.take(column, numbers) for key, column in hidden.items()}
            for key, path in self._paths.items():
                spec = self._converter.specs[key]
                found[key] = [as_pixels_for(each.get(path), spec) for each in results[some]]
            return found

        return self._converter.rows(ids_of(rows), values)

    def _first_examples(self) -> tuple[list[dict[Path, Any]], list[dict[Path, Any]]]:
        """Some examples before and after the function."""
        given: list[dict[Path, Any]] = []
        seeds = []
        ids = []
        for stored in self._runner.first_rows():
            rows = self.inner.fetch(stored[: _SAMPLE_ROWS - len(given)])
            request = self._request(rows)[0]
            given += [{p: x[at] for p, x in request.inputs.items()} for at in range(len(rows))]
            seeds += list(request.seeds)
            ids += list(ids_of(rows))
            if len(given) == _SAMPLE_ROWS or sum(map(value_bytes, given)) > _SAMPLE_BYTES:
                break
        if not given:
            raise SpecError(f"There is no example for {self._step}, so its results have no specs.")
        request = Request({path: [x[path] for x in given] for path in given[0]}, np.array(seeds))
        results = self._results(request, np.array(ids))
        again = self._results(request.cut(0, _ROWS_REPEATED), np.array(ids))
        self._code.warn_unless_alike(results[:_ROWS_REPEATED], again)
        return given, results
