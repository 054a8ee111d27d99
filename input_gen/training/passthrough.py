"""Stored values, such as ids, that `predict` copies into its results."""

from collections.abc import Mapping, Sequence
from typing import Any

from input_gen.binding import transform_options
from input_gen.engine.source import Source
from input_gen.errors import SpecError, unknown
from input_gen.formats.records.source import RecordSource
from input_gen.formats.tables.options import ROW_ID, TABLE_ID
from input_gen.generator import InputGenerator
from input_gen.modes import PREDICT
from input_gen.opening import open_input
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import RAGGED, FeatureSpec, unpadded
from input_gen.specs.schema import Specs
from input_gen.training.contract.sample import as_stored

Keys = Sequence[str] | Mapping[str, FeatureSpec]
_TYPES_OF_RECORDS = (dtypes.int64, dtypes.float32, dtypes.string)


class Passthrough:
    """A spec would convert values and fill nulls, so none is used unless the user gives it.

    Args:
        data: The generator, bound to the model.
        stored: What the data holds, if it does not describe itself.

    Attributes:
        keys: The names that it adds to a prediction.
        hidden: What to read beside the model's features.
    """

    def __init__(self, keys: Keys, data: InputGenerator, stored: Specs | None) -> None:
        self.keys = [keys] if isinstance(keys, str) else list(keys)
        self.hidden: Specs = {}
        self._tables: dict[int, Any] = {}
        self._read_as_lists: list[str] = []
        for key in transform_options(data).joined(PREDICT).keys() & self.keys:
            raise SpecError(
                f"passthrough copies stored values, and {key!r} comes from a Join. Pass the "
                "Join's key through instead."
            )
        if isinstance(keys, Mapping):
            self.hidden = {key: spec.replace(name=spec.name or key) for key, spec in keys.items()}
        elif self.keys:
            whole = open_input(as_stored(data, widened=frozenset()), PREDICT).source
            sources = [source for _, source in whole.stored_sources()]
            if all(hasattr(source, "table") for source in sources):
                self._look_up_in(sources)
            else:
                specs = stored_specs(data, PREDICT, self.keys, "feature to pass through", stored)
                self._read_by(specs, sources)

    def completed(self, prediction: dict[str, Any]) -> dict[str, Any]:
        """A prediction that holds the hidden features, with the stored values in their place."""
        if self._tables:
            table = self._tables[int(prediction.pop(TABLE_ID))]
            return table.at(int(prediction.pop(ROW_ID))) | prediction
        for key in self._read_as_lists:
            values = prediction[key]
            if len(values) <= 1:
                prediction[key] = values[0] if len(values) else None
        return prediction

    def _look_up_in(self, sources: Sequence[Any]) -> None:
        """No tensor holds a null or a decimal, so only each row's place goes through the graph."""
        from input_gen.formats.tables.stored_rows import StoredRows

        self.hidden = {key: FeatureSpec((), dtypes.int64, name=key) for key in (ROW_ID, TABLE_ID)}
        for source in sources:
            read = _by_name(source.schema.specs)
            specs = {key: read.get(key) for key in self.keys}
            self._tables[source.table.id] = StoredRows(source.table, specs)

    def _read_by(self, specs: Specs, sources: Sequence[Source]) -> None:
        """A record may lack its id, which a list can show and a default would hide."""
        self.hidden = dict(specs)
        for key, spec in specs.items() if all(isinstance(x, RecordSource) for x in sources) else ():
            is_plain = not (spec.shape or spec.is_sequence or spec.data_format)
            if is_plain and spec.dtype in _TYPES_OF_RECORDS:
                self.hidden[key] = FeatureSpec((None,), spec.dtype, name=key, layout=RAGGED)
                self._read_as_lists.append(key)


def stored_specs(
    data: InputGenerator, mode: str, keys: Sequence[str], what: str, stored: Specs | None = None
) -> Specs:
    """Those that read these columns with no loss, whether or not the model reads them."""
    read = _by_name(open_input(as_stored(data, widened=frozenset()), mode).source.schema.specs)
    try:
        if stored is None:
            stored = _by_name(data.describe_stored_data(mode, keys).specs)
    except SpecError:
        if not read.keys() >= set(keys):
            raise
        stored = {}
    # The model's spec knows of images and defaults, but may round an id to a float.
    rounded = {k for k, x in read.items() if k in stored and x.dtype != stored[k].dtype}
    known = dict(stored) | {k: x for k, x in read.items() if k not in rounded or x.data_format}
    for key in set(keys) - known.keys():
        raise SpecError(unknown(what, key, known))
    plain = {"keep_shape": False, "keep_box": False, "keep_null": False}
    return {key: unpadded(known[key].replace(name=key, **plain)) for key in keys}


def _by_name(specs: Specs) -> Specs:
    return {str(spec.name): spec for spec in specs.values()}
