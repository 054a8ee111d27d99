"""Tar shards in WebDataset's layout."""

from collections.abc import Sequence
from typing import Any

from input_gen.binding import binding_of
from input_gen.engine.source import Source
from input_gen.formats.files.patterns import FilePatterns, as_list
from input_gen.formats.tar.shards import find_shards
from input_gen.formats.tar.source import TarSource, first_samples
from input_gen.formats.tar.values import KEY, as_stored, described
from input_gen.generator import BuiltInGenerator
from input_gen.order.sizes import PROBE_BYTES
from input_gen.registry import register
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Schema

_SAMPLES_TO_INFER_FROM = 64


@register("webdataset")
class WebDatasetInputGenerator(BuiltInGenerator):
    """Reads tar shards in the WebDataset layout.

    Files with the same base name form one example, and their extensions are its keys: `0001.jpg`
    and `0001.cls` give an example with the keys `jpg` and `cls`. Without specs, images are decoded
    as RGB at their stored sizes.

    Args:
        file_patterns: A pattern such as `train-{000..099}.tar`, a path, a folder, or a list of
            these. The shards may be compressed, and may be on a disk or in an object store.
        **options: See `InputGenerator`.
    """

    def __init__(self, file_patterns: FilePatterns, **options: Any) -> None:
        super().__init__(**options)
        as_list(file_patterns)
        self.file_patterns = file_patterns

    def make_source(self, mode: str) -> Source:
        files = find_shards(self.file_patterns, binding_of(self).folder)
        first = first_samples(files, _SAMPLES_TO_INFER_FROM, PROBE_BYTES)
        schema = self._schema(mode, lambda: described(first)).map(lambda _, x: as_stored(x))
        known = {name for each in first for name in each.members}
        return TarSource(files, first, schema, mode, known if self.feature_spec is None else None)

    def describe_stored_data(self, mode: str, keys: Sequence[str]) -> Schema:
        found = super().describe_stored_data(mode, keys)
        return Schema({**found.features, KEY: FeatureSpec((), dtypes.string)}, found.labels)
