"""`HoldClasses`: gives a label the spelling or the number that its class has in a model folder."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred
from input_gen.engine.columns.stacking import columns_of, stacked
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.columns.strings import Strings, as_arrow
from input_gen.engine.columns.varying import Varying
from input_gen.engine.decoder import CENTRE, DecoderWrapper, Inputs, Pieces
from input_gen.engine.images.decoder import Crops
from input_gen.engine.source import Origin, Source, Wrapper
from input_gen.errors import DataError
from input_gen.io.fingerprints import of_values
from input_gen.specs import dtypes
from input_gen.specs.classes import Classes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import LABELS


def held_to(classes: Mapping[str, Classes], source: Source) -> Source:
    """The source, within this stage if one of its labels needs it."""
    own: dict[str, Classes] = {}
    for key, spec in source.schema.specs.items():
        found = classes.get(str(spec.name))
        names = source.class_names.get(str(spec.name))
        if found and source.schema.paths[key][0] == LABELS and applies(found, spec, names):
            is_numbered_alike = found.are_names and tuple(names or ()) == found.values
            if not is_numbered_alike:
                own[key] = found
    if own:
        return HoldClasses(source, own)
    return source


def applies(classes: Classes, spec: FeatureSpec, names: Sequence[str] | None) -> bool:
    """Whether a label that is read by this spec can be compared with the classes."""
    if spec.dtype == dtypes.string or not isinstance(classes.values[0], str):
        is_text = isinstance(classes.values[0], str)
        return is_text == (spec.dtype == dtypes.string) and spec.shape in ((), (1,))
    return bool(classes.are_names and names and spec.dtype.is_integer)


class HoldClasses(Wrapper):
    """It leaves the rows as they are, and changes only their decoder."""

    def __init__(self, inner: Source, classes: Mapping[str, Classes]) -> None:
        super().__init__(inner)
        self._classes = classes
        self.decoder = ClassDecoder(inner, classes)
        specs = self.schema.specs
        names = {str(specs[key].name): x.values for key, x in classes.items() if x.are_names}
        self.class_names = {**inner.class_names, **names}

    @property
    def reads_in_any_order(self) -> bool:  # type: ignore[override]
        return self.inner.reads_in_any_order

    def _origin_from(self, inner: Origin) -> Origin:
        key = inner.content_key
        return inner._replace(content_key=key and of_values(key, repr(self._classes)))


class ClassDecoder(DecoderWrapper):
    """Refuses a label that is no class.

    Attributes:
        classes: By the key of each label.
        names: By stored name, what the data itself calls its class numbers.
    """

    def __init__(self, source: Source, classes: Mapping[str, Classes]) -> None:
        super().__init__(source.decoder)
        self.classes = classes
        self.names = source.class_names

    def stacks(self, pieces: Pieces, crops: Crops = CENTRE) -> list[Stack]:
        stacks = self.first.stacks(pieces, crops)
        for number, stack_spec in enumerate(self.stack_specs):
            keys = self.classes.keys() & stack_spec.keys
            if keys:
                columns = columns_of(stacks[number], stack_spec)
                for key in sorted(keys):
                    columns[key] = self._held(key, pieces, columns[key])
                (stacks[number],) = stacked(columns, [stack_spec])
        return stacks

    def deferred(self, inputs: Inputs) -> dict[str, Deferred]:
        columns = self.first.deferred(inputs)
        for key in self.classes:
            hold = functools.partial(self._held, key)
            columns[key] = Deferred(hold, (inputs.pieces, columns[key]), columns[key].empty)
        return columns

    def _held(self, key: str, pieces: Pieces, column: Any) -> Any:
        """Each spelling is looked up only once."""
        classes = self.classes[key]
        name = str(self.schema.specs[key].name)
        labels = ops.flat_values(column)
        if isinstance(labels, Strings):
            encoded = pc.dictionary_encode(as_arrow(labels))
            distinct = [x.decode(errors="surrogateescape") for x in encoded.dictionary.to_pylist()]
            which = encoded.indices.to_numpy()
        else:
            numbers, which = np.unique(labels, return_inverse=True)
            distinct = numbers.tolist()
        is_unnamed = np.zeros(len(distinct), bool)
        if classes.are_names and not isinstance(labels, Strings):
            names = self.names[name]
            is_unnamed = (numbers < 0) | (numbers >= len(names))  # TFDS gives -1 for no label.
            distinct = [names[number] for number in np.where(is_unnamed, 0, numbers)]
        places = np.array(list(map(classes.place_of, distinct)), np.int64)

        is_refused = ((places < 0) & ~is_unnamed)[which]
        if is_refused.any():
            item = int(is_refused.argmax())
            row = int(np.searchsorted(np.cumsum(ops.value_counts(column)), item, "right"))
            problem = f"The label {name!r} is {distinct[which[item]]!r:.60}, {classes.refusal()}"
            raise DataError(f"{self.stored.place(pieces, row)}: {problem}")
        if isinstance(labels, Strings):
            texts = [value.encode(errors="surrogateescape") for value in classes.values]
            labels = ops.constant(np.array(texts, object))[places[which]]
        elif classes.are_names:
            labels = np.where(is_unnamed, numbers, places).astype(labels.dtype)[which]
        if isinstance(column, Varying):
            return column._replace(values=labels)
        return labels.reshape(column.shape)
