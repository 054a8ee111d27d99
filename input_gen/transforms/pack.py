"""`Pack`: rows of one length, filled with whole examples."""

from collections.abc import Mapping

import gin

from input_gen.base.errors import SpecError, whole_number
from input_gen.base.lazy import tf
from input_gen.columns.collate import as_ragged
from input_gen.columns.varying import Varying, from_ragged
from input_gen.runtime.graphs import require
from input_gen.specs.feature_spec import FeatureSpec, example_shape, filler, kept_parts
from input_gen.specs.schema import FEATURES, beside, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.examples import Examples
from input_gen.transforms.transform import EVERY_MODE, InModes, Modes, Transform

TOO_LONG = (
    "Raise the length, drop such examples with a Filter, or cut them short with a Map, as in "
    "tokens[:length]. If the list is stored, its spec can cut it, with truncate=True. Except in an "
    "export, split=True lets them go on in other rows."
)


@gin.register(module="input_gen")
class Pack(InModes):
    """Packs several variable-length examples into each row of a fixed length.

    Pass it to a generator as `batching`. Every feature and label must be a variable-length list.
    Two keys are added for each list: `<key>_segment_ids` numbers the examples in a row from 1 and
    is 0 in the padding, and `<key>_positions` counts from 0 within each example.

    Args:
        length: The length of a packed row.
        split: Whether to cut an example that is longer than `length` into pieces, each of which is
            packed as its own example. Otherwise such an example is an error.
        modes: The modes in which examples share rows. In the other modes, and always in prediction,
            each example gets a padded row of its own.
    """

    def __init__(self, length: int, split: bool = False, *, modes: Modes = EVERY_MODE) -> None:
        super().__init__(modes)
        self.length = whole_number("Pack's length", length, least=1)
        self.split = bool(split)

    def _arguments(self) -> list[str]:
        return [str(self.length), *["split=True"] * self.split]


def lists_to_pack(examples: Examples, pack: Pack) -> dict[Path, tuple[FeatureSpec, Varying]]:
    """Each list, cut where its spec says so, with the spec of a packed row."""
    if not isinstance(examples.schema.features, Mapping):
        raise SpecError(f"{pack} adds features, so the features must be a dict.")
    found, features = {}, examples.features()
    for path, (spec, column) in features.items():
        shape, name = example_shape(spec), stored_name(path)
        if shape[:1] != (None,) or None in shape[1:]:
            raise SpecError(
                f"{pack} takes only lists whose length varies, but {name!r} has the shape {shape}. "
                "Leave it out of the specs, or make it such a list with a Map."
            )
        for taken in set(marks_of(path)) & features.keys():
            raise SpecError(f"{pack} adds {stored_name(taken)!r}, which is there already.")
        if spec.truncate and spec.max_shape:
            column = from_ragged(as_ragged(column, spec)[:, kept_parts(spec)[0]])
        packed = FeatureSpec((pack.length, *shape[1:]), spec.dtype, pad_value=spec.pad_value)
        found[path] = packed, column
    return found


def marks_of(path: Path) -> tuple[Path, Path]:
    """Where a list's segment ids and positions go. Those of a bare label go among the features."""
    path = path if len(path) > 1 else (FEATURES, stored_name(path))
    return beside(path, "segment_ids"), beside(path, "positions")


def marks_spec(pack: Pack) -> FeatureSpec:
    return FeatureSpec((pack.length,), tf.int32)


class Pieces(Transform):
    """What `split` does where examples do not share rows."""

    _cuts = True

    def __init__(self, pack: Pack) -> None:
        super().__init__(EVERY_MODE)
        self._pack = pack

    def _arguments(self) -> list[str]:
        return [str(self._pack.length)]

    def _apply(self, examples: Examples, place: int) -> Examples:
        lists, room = lists_to_pack(examples, self._pack), self._pack.length
        longest = tf.reduce_max([column.shapes[:, 0] for _, column in lists.values()], axis=0)
        # The lists' values stay as they are, so only their shapes need repeating.
        shapes = {path: (spec, column.shapes) for path, (spec, column) in lists.items()}
        pieces, numbers = examples.with_features(shapes).repeated(
            tf.maximum(-(-longest // room), 1)
        )
        features = {}
        for path, (spec, repeated) in pieces.features().items():
            own = tf.convert_to_tensor(repeated)
            sizes = tf.clip_by_value(own[:, :1] - room * numbers[:, None], 0, room)
            column = Varying(lists[path][1].values, tf.concat([sizes, own[:, 1:]], axis=1))
            features[path] = spec.replace(shape=(None, *spec.shape[1:])), column
        return pieces.with_features(features)


class OwnRows(Transform):
    """Gives each example a row of its own, laid out as `Pack` would."""

    _reshapes = True

    def __init__(self, pack: Pack) -> None:
        super().__init__(EVERY_MODE)
        self._pack = pack

    def __repr__(self) -> str:
        return repr(self._pack)

    def _apply(self, examples: Examples, place: int) -> Examples:
        features, length, marks = {}, self._pack.length, marks_spec(self._pack)
        for path, (spec, column) in lists_to_pack(examples, self._pack).items():
            lengths = column.shapes[:, 0]
            longest = tf.reduce_max(lengths)
            problem = (f"feature {stored_name(path)!r} has ", longest, " items, more than ")
            lengths = require(longest <= length, lengths, *problem, f"{self} holds. {TOO_LONG}")
            items = tf.reshape(column.values, [-1, *spec.shape[1:]])
            lists = tf.RaggedTensor.from_row_lengths(items, lengths, validate=False)
            features[path] = spec, lists.to_tensor(filler(spec), shape=[None, *spec.shape])
            is_real = tf.sequence_mask(lengths, length, tf.int32)
            segments, positions = marks_of(path)
            features[segments] = marks, is_real
            features[positions] = marks, is_real * tf.range(length)
        return examples.with_features(features)
