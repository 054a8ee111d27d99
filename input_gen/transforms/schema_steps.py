"""Steps that only change which features there are, or how they are batched."""

from collections.abc import Collection

from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.step import EVERY_MODE, Step
from input_gen.specs.feature_spec import unpadded
from input_gen.specs.schema import FEATURES, Schema, stored_name
from input_gen.specs.structure import Path


class Without(Step):
    """Leaves out the features that were read only for a `Filter` or as a key."""

    def __init__(self, paths: Collection[Path]) -> None:
        super().__init__(EVERY_MODE)
        self.paths = sorted(paths)

    def _arguments(self) -> list[str]:
        return [repr(stored_name(path)) for path in self.paths]

    def build(self, examples: Examples, place: int) -> Examples:
        schema = examples.schema
        kept = {x: schema.specs[key] for key, x in schema.paths.items() if x not in self.paths}
        return examples.replace(schema=Schema.from_leaves(kept))


class Unwanted(Without):
    """The same for a `Join`'s key and features. An export's requests still have the key."""

    reshapes = True


class Only(Without):
    """Leaves out all features but those at its `paths`."""

    def build(self, examples: Examples, place: int) -> Examples:
        features = {path for path in examples.schema.paths.values() if path[0] == FEATURES}
        others = features.difference(self.paths)
        # If nothing would be left, the check against the model's specs says what is amiss.
        if others == features:
            return examples
        return Without(others).build(examples, place)


class Unpadded(Step):
    """Has lists come as ragged batches, so that padding is not taken for values."""

    def __init__(self) -> None:
        super().__init__(EVERY_MODE)

    def build(self, examples: Examples, place: int) -> Examples:
        return examples.replace(schema=examples.schema.map(lambda _, spec: unpadded(spec)))
