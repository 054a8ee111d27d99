"""`Decoder`: turns stored rows into stacks, and says what is wrong with those that it refuses."""

import abc
import functools
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred
from input_gen.engine.columns.faults import Faults
from input_gen.engine.columns.stacking import columns_of, stack_of
from input_gen.engine.columns.stacks import Stack, StackSpec, levels_of
from input_gen.engine.images.decoder import Crops, Decoded, ImageDecoder, Listed, whole_windows
from input_gen.engine.rows import FAULTS, ID, Rows, column_of, have_a_fault
from input_gen.errors import DataError, Mismatch
from input_gen.modes import TRAIN
from input_gen.specs.feature_spec import (
    FeatureSpec,
    as_encoded,
    example_shape,
    has_random_fit,
    is_image,
    is_mask,
    padded_shape,
)
from input_gen.specs.hidden import IDENTITY_KEY
from input_gen.specs.schema import BOX, NULL, Schema, decoded_beside, image_of

Pieces = Sequence[Rows]
"""Some rows, in the pieces in which they were read."""

CENTRE = Crops()

_BEFORE_ANY_COLUMN = -(2**40)


class Inputs(NamedTuple):
    """What deferred columns are worked out from.

    Attributes:
        crops: From the rows' identities to their `Crops`.
    """

    pieces: Deferred
    ids: Deferred
    epochs: Deferred
    crops: Callable[[Deferred], Deferred]


class DecoderFacts:
    """What is known of an input's decoded rows before any is read.

    Attributes:
        schema: What they hold.
        stack_specs: The stacks that they come in.
        row_bytes: About the size of one.
        is_random: Whether images are cropped at random.
        seeded_keys: The columns that transforms make differ from epoch to epoch.
        needs_single_batches: Whether a row's values or size may depend on the rows beside it.
        has_images: Whether images are decoded or resized.
        is_slow: Whether decoding is worth other threads, even where reading is not.
    """

    stack_specs: Sequence[StackSpec]

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.row_bytes = 0
        for spec in schema.specs.values():
            self.row_bytes += math.prod(filter(None, padded_shape(spec))) * spec.dtype.size
        self.is_random = False
        self.seeded_keys: set[str] = set()
        self.needs_single_batches = False
        self.has_images = False
        self.is_slow = False


class Decoder(DecoderFacts, abc.ABC):
    """That of a source.

    Attributes:
        stored: Itself, or the one within it that knows how the rows are stored.
    """

    stored: "StoredDecoder"

    @abc.abstractmethod
    def stacks(self, pieces: Pieces, crops: Crops = CENTRE) -> list[Stack]:
        """Raises `DataError` for the first row that has a fault."""

    @abc.abstractmethod
    def deferred(self, inputs: Inputs) -> dict[str, Deferred]:
        """The same columns, each of which raises only for the faults that spoil it."""


class _Parsed(NamedTuple):
    pieces: Pieces
    stacks: list[Stack]
    faults: Faults


class StoredDecoder(Decoder):
    """A subclass parses the rows of one format. This decodes and fits their images.

    Args:
        stored_specs: What `parse` gives.
        images: The keys that `parse` leaves to an `ImageDecoder`. Each is a stack by itself.
        convert_images: See `ImageReader`.
    """

    def __init__(
        self,
        schema: Schema,
        mode: str,
        stored_specs: Sequence[StackSpec],
        images: Collection[str],
        *,
        convert_images: bool = False,
    ) -> None:
        super().__init__(schema)
        specs = schema.specs
        self.stored = self
        self._converts_images = convert_images
        self.stored_specs = stored_specs
        self.is_random = mode == TRAIN and any(has_random_fit(specs[key]) for key in images)
        self.has_images = self.is_slow = bool(images)
        self.needs_single_batches = any(
            is_image(spec) and None in example_shape(spec) for spec in specs.values()
        )
        self._images = {key: ImageDecoder(specs[key], convert=convert_images) for key in images}
        self._numbers = {each.keys[0]: number for number, each in enumerate(stored_specs)}
        self.stack_specs = [each for each in stored_specs if each.keys[0] not in images]
        for key in images:
            self.stack_specs += self._stack_specs_of_an_image(key)

    @abc.abstractmethod
    def parse(self, pieces: Pieces, faults: Faults) -> list[Stack]:
        """It adds the faults that it finds, and those rows hold anything."""

    @abc.abstractmethod
    def place_of(self, row_id: int) -> str:
        """Where a row is stored, in words."""

    def place(self, pieces: Pieces, row: int, column: int = -1) -> str:
        """The same for one cell, whose column counts as in `Faults`."""
        return self.place_of(column_of(pieces, ID)[row].as_py())

    def placed(self, pieces: Pieces, row: int, column: int, fault: Mismatch) -> Mismatch:
        return fault.at(self.place(pieces, row, column))

    def stacks(self, pieces: Pieces, crops: Crops = CENTRE) -> list[Stack]:
        faults = Faults()
        stacks = self.parse(pieces, faults)
        if self._images:
            stacks = self._with_images(stacks, faults, crops)
        if faults:
            self._refuse(pieces, faults)
        return stacks

    def checked(self, pieces: Pieces) -> tuple[list[Stack], list[tuple[int, Mismatch]]]:
        """The stacks, and all the faults with their rows."""
        faults = Faults()
        stacks = self._with_images(self.parse(pieces, faults), faults, CENTRE)
        found = faults.with_columns()
        return stacks, [(row, self.placed(pieces, row, column, x)) for row, column, x in found]

    def encoded_images(self, pieces: Pieces) -> Iterator[tuple[int, int, FeatureSpec, bytes]]:
        """Each image that has a sound header, with its row, its column and its spec."""
        stacks = self.parse(pieces, Faults())
        for key, decoder in self._images.items():
            listed = decoder.listed(stacks[self._numbers[key]])
            for row, image in zip(listed.rows.tolist(), listed.images, strict=True):
                if isinstance(image, bytes):
                    yield row, self.column_number(key), self.schema.specs[key], image

    def column_number(self, key: str) -> int:
        (own,) = (each for each in self.stored_specs if key in each.keys)
        return int(own.places[own.keys.index(key)])

    def deferred(self, inputs: Inputs) -> dict[str, Deferred]:
        def parse(pieces: Pieces) -> _Parsed:
            faults = Faults()
            return _Parsed(pieces, self.parse(pieces, faults), faults)

        parsed = Deferred(parse, (inputs.pieces,), None)
        columns: dict[str, Deferred] = {}
        for number, stack_spec in enumerate(self.stored_specs):
            if stack_spec.keys[0] not in self._images:
                columns |= self._deferred_stack(parsed, number)
        if self._images:
            crops = inputs.crops(columns.get(IDENTITY_KEY, inputs.ids))
            columns |= self._deferred_images(parsed, crops)
        return columns

    def _can_stay_encoded(self, key: str) -> bool:
        """Whether any decoder would make the same of this image's bytes, given its spec."""
        return not (self._converts_images or self.schema.specs[key].is_sequence)

    def _refuse(self, pieces: Pieces, faults: Faults, column: int | None = None) -> None:
        for row, own, fault in faults.with_columns(column):
            raise DataError(str(self.placed(pieces, row, own, fault)))

    def _stack_specs_of_an_image(self, key: str) -> list[StackSpec]:
        spec = self.schema.specs[key]
        places = self.stored_specs[self._numbers[key]].places
        levels = levels_of(self._no_images(key).column)
        found = [StackSpec([key], [spec.replace(keep_box=False)], places, levels)]
        if spec.keep_box:
            found.append(StackSpec([key + BOX], [decoded_beside(spec)[BOX]], places))
        return found

    def _no_images(self, key: str) -> Decoded:
        spec = self.schema.specs[key]
        stored = ops.empty_column(as_encoded(spec))
        if spec.is_sequence:
            stored = ops.grouped(stored, np.zeros(0, np.int64))
        decoder = self._images[key]
        return decoder.decode(decoder.listed(stack_of(stored)), CENTRE, whole_windows(0))

    def _image_for_the_window(self, key: str) -> str | None:
        """The image whose fit chooses the window of this one. Without any, that is whole."""
        specs = self.schema.specs
        own = image_of(specs[key], specs) if is_mask(specs[key]) else key
        if own is not None and own in self._images and specs[own].fit:
            return own
        return None

    def _with_images(self, stored: list[Stack], faults: Faults, crops: Crops) -> list[Stack]:
        images = self._images
        larger = [key for key, decoder in images.items() if not decoder.is_small]
        listed = {key: images[key].listed(stored[self._numbers[key]]) for key in larger}
        pairs = zip(stored, self.stored_specs, strict=True)
        stacks = [stack for stack, stack_spec in pairs if stack_spec.keys[0] not in images]
        for key, decoder in images.items():
            spec = self.schema.specs[key]
            windows = whole_windows(len(stored[self._numbers[key]].is_null))
            leader = self._image_for_the_window(key)
            if leader and (spec.keep_box or is_mask(spec)):
                windows = images[leader].windows(listed[leader], crops)
            if decoder.is_small:
                decoded = decoder.decode_small(stored[self._numbers[key]])
            else:
                decoded = decoder.decode(listed[key], crops, windows)
            faults.add_by_row(decoded.faults, self.column_number(key))
            stacks.append(stack_of(decoded.column)._replace(is_null=decoded.is_null))
            if spec.keep_box:
                stacks.append(stack_of(windows))
        return stacks

    def _deferred_stack(self, parsed: Deferred, number: int) -> dict[str, Deferred]:
        stack_spec = self.stored_specs[number]

        def column(key: str, place: int, own: _Parsed, columns: Mapping[str, Any]) -> Any:
            if own.faults:
                self._refuse(own.pieces, own.faults, place)
            return columns[key]

        cut = Deferred(lambda own: columns_of(own.stacks[number], stack_spec), (parsed,), None)
        empty = ops.empty_column(stack_spec.spec, stack_spec.levels)
        found = {}
        for key, place in zip(stack_spec.keys, stack_spec.places.tolist(), strict=True):
            found[key] = Deferred(functools.partial(column, key, place), (parsed, cut), empty)
            if stack_spec.spec.keep_null:
                marks = functools.partial(column, key + NULL, place)
                found[key + NULL] = Deferred(marks, (parsed, cut), np.zeros(0, bool))
        return found

    def _deferred_images(self, parsed: Deferred, crops: Deferred) -> dict[str, Deferred]:
        def stored(key: str, own: _Parsed) -> Stack:
            if own.faults:
                self._refuse(own.pieces, own.faults, self.column_number(key))
            return own.stacks[self._numbers[key]]

        def list_images(key: str, own: _Parsed) -> Listed:
            return self._images[key].listed(stored(key, own))

        def encoded(key: str, own: _Parsed) -> Any:
            return stored(key, own).column

        def decode(key: str, own: _Parsed, *arguments: Any) -> Any:
            if arguments:
                decoded = self._images[key].decode(*arguments)
            else:
                decoded = self._images[key].decode_small(stored(key, own))
            faults = Faults()
            faults.add_by_row(decoded.faults, self.column_number(key))
            self._refuse(own.pieces, faults)
            return decoded.column

        specs = self.schema.specs
        listed = {
            k: Deferred(functools.partial(list_images, k), (parsed,), None) for k in self._images
        }
        found = {}
        for key, own in listed.items():
            leader = self._image_for_the_window(key)
            is_random = bool(leader and crops.is_random and has_random_fit(specs[leader]))
            randomness = {"is_random": is_random, "has_random_sizes": False}
            windows = Deferred(_whole_windows, (own,), whole_windows(0))
            if leader and (specs[key].keep_box or is_mask(specs[key])):
                choose = self._images[leader].windows
                windows = Deferred(choose, (listed[leader], crops), whole_windows(0), **randomness)
            empty = self._no_images(key).column
            arguments: tuple[Deferred, ...] = parsed, own, crops, windows
            if self._images[key].is_small:
                arguments = (parsed,)
            found[key] = Deferred(functools.partial(decode, key), arguments, empty, **randomness)
            if self._can_stay_encoded(key):
                no_bytes = ops.empty_column(as_encoded(specs[key]))
                found[key].encoded = Deferred(functools.partial(encoded, key), (parsed,), no_bytes)
            if len(example_shape(specs[key])) > 3:
                found[key].lengths = Deferred(Listed.lengths, (own,), np.zeros(0, np.int64))
            if specs[key].keep_box:
                found[key + BOX] = windows
            if specs[key].keep_null:
                found[key + NULL] = Deferred(_nulls, (own,), np.zeros(0, bool))
        return found


class DecoderWrapper(Decoder):
    """Does more to what another decoder gives."""

    def __init__(self, first: Decoder, schema: Schema | None = None) -> None:
        super().__init__(schema or first.schema)
        self.first = first
        self.stored = first.stored
        self.stack_specs = first.stack_specs
        self.row_bytes = max(self.row_bytes, first.row_bytes)
        self.is_random = first.is_random
        self.seeded_keys = first.seeded_keys
        self.needs_single_batches = first.needs_single_batches
        self.has_images = first.has_images
        self.is_slow = first.is_slow


def with_faults(rows: Rows, faults: Mapping[int, Iterable[Mismatch]]) -> Rows:
    """The same rows, of which those with these numbers are marked as bad."""
    if not faults:
        return rows
    texts: list[bytes | None] = [None] * len(rows)
    for row, own in faults.items():
        texts[row] = json.dumps([(x.kind, x.key, x.problem) for x in own]).encode()
    return rows.append_column(FAULTS, pa.array(texts, pa.large_binary()))


def add_marked_faults(pieces: Pieces, faults: Faults) -> None:
    """Those of a row come before any other that it has, which may only follow from them."""
    found: list[tuple[int, int, Any]] = []
    before = 0
    for piece in pieces:
        for row in np.flatnonzero(have_a_fault(piece)).tolist():
            own = enumerate(json.loads(piece[FAULTS][row].as_py()), _BEFORE_ANY_COLUMN)
            found += [(before + row, column, fields) for column, fields in own]
        before += len(piece)
    if found:
        places, columns, marked = zip(*found, strict=True)
        items = np.arange(len(found))
        faults.add(np.array(places), np.array(columns), items, lambda at: Mismatch(*marked[at]))


def _whole_windows(listed: Listed) -> np.ndarray:
    return whole_windows(len(listed.is_null))


def _nulls(listed: Listed) -> np.ndarray:
    return listed.is_null
