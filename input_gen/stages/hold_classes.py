"""`HoldClasses`: gives a label the spelling or the number that its class has in a model folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.errors import DataError, Mismatch
from input_gen.base.fingerprints import of_values
from input_gen.base.lazy import tf
from input_gen.base.modes import EVAL
from input_gen.columns.blocks import Block, in_python
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.varying import Varying
from input_gen.runtime.graphs import require
from input_gen.sources.decoder import Decode, Decoder, StoredRecords
from input_gen.sources.source import Source, Traits, Wrapper
from input_gen.specs.classes import AROUND_A_WORD, IGNORED_IN_A_SPELLING, Classes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import LABELS, Columns


def held_to(classes: Mapping[str, Classes], source: Source) -> Source:
    """The source, within this stage if one of its labels needs it."""
    own: dict[str, Classes] = {}
    for key, spec in source.schema.specs.items():
        found, names = classes.get(str(spec.name)), source.traits.class_names.get(str(spec.name))
        if found and source.schema.paths[key][0] == LABELS and applies(found, spec, names):
            is_numbered_alike = found.are_names and tuple(names or ()) == found.values
            own |= {} if is_numbered_alike else {key: found}
    return HoldClasses(source, own) if own else source


def applies(classes: Classes, spec: FeatureSpec, names: Sequence[str] | None) -> bool:
    """Whether a label that is read by this spec can be compared with the classes."""
    if spec.dtype == tf.string or not isinstance(classes.values[0], str):
        is_text = isinstance(classes.values[0], str)
        return is_text == (spec.dtype == tf.string) and spec.shape in ((), (1,))
    return bool(classes.are_names and names and spec.dtype.is_integer)


class HoldClasses(Wrapper):
    """It leaves the rows as they are, and changes only their decoder."""

    def __init__(self, inner: Source, classes: Mapping[str, Classes]) -> None:
        super().__init__(inner)
        self._classes, self.decoder = classes, _ClassDecoder(inner, classes)

    @property
    def reads_in_any_order(self) -> bool:  # type: ignore[override]
        return self.inner.reads_in_any_order

    def _traits(self, inner: Traits) -> Traits:
        specs, key = self.schema.specs, inner.content_key
        names = {str(specs[k].name): x.values for k, x in self._classes.items() if x.are_names}
        return inner.replace(
            class_names={**inner.class_names, **names},
            content_key=key and of_values(key, repr(self._classes)),
        )


class _ClassDecoder(Decoder):
    def __init__(self, source: Source, classes: Mapping[str, Classes]) -> None:
        first = source.decoder
        super().__init__(first.schema, EVAL)
        vars(self).update({name: getattr(first, name) for name in vars(self)})
        self._first, self._classes, self._names = first, classes, source.traits.class_names
        if shortcut := first.shortcut:
            self.shortcut = lambda block, options: self._held(shortcut, block, options)

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        return self._held(self._first.decode, block, options)

    def decodes_like(self, other: Decoder) -> bool:
        is_held = isinstance(other, _ClassDecoder) and not (self._names or other._names)
        return is_held and self._first.decodes_like(other._first)  # type: ignore[attr-defined]

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        return self._first.faults(block)

    def place(self, block: Block, row: int) -> str:
        return self._first.place(block, row)

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        return self._first.faults_in_graph(block)

    def records_in(self, block: Block) -> Iterator[StoredRecords]:
        return self._first.records_in(block)

    def _held(self, decode: Decode, block: Block, options: DecodeOptions) -> Columns:
        columns = decode(block, options)
        for key in self._classes:
            is_list = isinstance(column := columns[key], Varying)
            values = column.values if is_list else column
            has_places = options.in_python and not is_list and values.shape[1:].num_elements() == 1
            found = self._as_classes(key, tf.reshape(values, [-1]), block if has_places else None)
            found = tf.ensure_shape(tf.reshape(found, tf.shape(values)), values.shape)
            columns[key] = column._replace(values=found) if is_list else found
        return columns

    def _as_classes(self, key: str, labels: tf.Tensor, block: Block | None) -> tf.Tensor:
        classes, name = self._classes[key], str(self.schema.specs[key].name)
        if labels.dtype == tf.string:
            places, shown = _places_of_texts(labels, classes), labels
            found = tf.gather(_texts(classes.values), tf.maximum(places, 0))
        elif classes.are_names:
            names = self._names[name]
            own = tf.clip_by_value(tf.cast(labels, tf.int32), 0, len(names) - 1)
            is_named = tf.equal(tf.cast(own, labels.dtype), labels)  # TFDS gives -1 for no label.
            places = tf.where(is_named, tf.gather(list(map(classes.place_of, names)), own), 0)
            found = tf.where(is_named, tf.cast(places, labels.dtype), labels)
            shown = tf.gather(_texts(names), own)
        else:
            numbers = tf.cast(labels, tf.float64)
            places = _places(numbers, tf.constant(list(map(float, classes.values)), tf.float64))
            found, shown = labels, labels

        def explain(rows: Block) -> np.bool_:
            row, value = int(rows.pop(" row")), np.asarray(rows.pop(" value"), object).item()
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            problem = f"The label {name!r} is {value!r:.60}, {classes.refusal()}"
            raise DataError(f"{self.place(rows, row)}: {problem}")

        def refuse() -> tf.Tensor:
            row = tf.argmin(places)
            if block is None:
                message = (f"The label {name} is ", shown[row], f", {classes.refusal()}")
                return require(tf.constant(False), True, *message)
            return tf.reshape(
                in_python(explain, {**block, " row": row, " value": shown[row]}, tf.bool), []
            )

        are_known = tf.cond(tf.reduce_all(places >= 0), lambda: tf.constant(True), refuse)
        return require(are_known, found, "a label is no class")


def _places_of_texts(labels: tf.Tensor, classes: Classes) -> tf.Tensor:
    """What `Classes.place_of` gives, worked out once for each spelling."""
    spelt, which = tf.unique(labels)
    exact = _places(
        tf.strings.regex_replace(spelt, AROUND_A_WORD, ""), _texts(list(classes.places))
    )
    lower = tf.strings.lower(spelt, "utf-8")
    plain = tf.strings.regex_replace(lower, IGNORED_IN_A_SPELLING, "")
    near = _places(plain, _texts(list(classes.spellings)))
    near = tf.gather([-1, *classes.spellings.values()], near + 1)
    return tf.gather(tf.where(exact >= 0, exact, near), which)


def _places(values: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
    """Where each value stands among some that all differ, or -1."""
    count = tf.size(known)
    places = tf.unique(tf.concat([known, values], axis=0)).idx[count:]
    return tf.where(places < count, places, -1)


def _texts(words: Sequence[Any]) -> tf.Tensor:
    return tf.constant([word.encode(errors="surrogateescape") for word in words], tf.string)
