"""Several record sets, joined row by row."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from input_gen.binding import binding_of
from input_gen.engine.source import Source
from input_gen.errors import SpecError, listing, unknown
from input_gen.formats.dataset_map.source import JoinedSource
from input_gen.formats.files.patterns import FilePatterns
from input_gen.formats.records.source import RecordSource
from input_gen.formats.records.tfrecord.record_set import RecordSet, find_records
from input_gen.generator import BuiltInGenerator
from input_gen.registry import register
from input_gen.specs.feature_spec import FeatureSpec, is_mask
from input_gen.specs.schema import Schema, image_of
from input_gen.specs.structure import flatten, unflatten


@register("dataset_map")
class DatasetMapInputGenerator(BuiltInGenerator):
    """Reads several sets of TFRecord files side by side, and joins them row by row.

    The n-th example is made of the n-th record of each set. A spec's `dataset_key` names the set
    that holds its feature.

    Args:
        dataset_map: A dict from each dataset key to the file patterns of its set. The sets may be
            split into files differently, but must have the same total number of records.
        **options: See `InputGenerator`.
    """

    def __init__(self, dataset_map: Mapping[str, FilePatterns], **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(dataset_map, Mapping) or not dataset_map:
            raise ValueError(f"dataset_map must be {{key: file_patterns}}, not {dataset_map!r}.")
        self.dataset_map = dict(dataset_map)

    def make_source(self, mode: str) -> Source:
        # Only the members that are needed are opened, so predicting needs no files of labels.
        find = functools.cache(
            lambda key: find_records(self.dataset_map[key], binding_of(self).folder)
        )
        schema = self._schema(mode, lambda: _describe({key: find(key) for key in self.dataset_map}))
        specs: dict[str, dict[str, FeatureSpec]] = {}
        masks = filter(is_mask, schema.with_every_masks_image().specs.values())
        masked = {image_of(spec, schema.specs) for spec in masks}
        for column, spec in schema.specs.items():
            if column in masked and spec.fit:
                spec = spec.replace(keep_box=True)
            specs.setdefault(_member_of(spec, list(self.dataset_map), find), {})[column] = spec
        members = {key: RecordSource(find(key), Schema(own), mode) for key, own in specs.items()}
        return JoinedSource(members, schema, mode)


def _describe(sets: Mapping[str, RecordSet]) -> Schema:
    leaves: dict[tuple[str, ...], FeatureSpec] = {}
    for key, records in sets.items():
        for path, spec in flatten(records.require_specs()).items():
            if path in leaves:
                raise SpecError(
                    f"Both {leaves[path].dataset_key!r} and {key!r} hold {'/'.join(path)!r}. "
                    "Set feature_spec, with a dataset_key on each spec."
                )
            leaves[path] = spec.replace(dataset_key=key)
    return Schema(unflatten(leaves))


def _member_of(spec: FeatureSpec, keys: list[str], find: Callable[[str], RecordSet]) -> str:
    if spec.dataset_key is not None:
        if spec.dataset_key not in keys:
            raise SpecError(
                f"Feature {spec.name!r}: {unknown('dataset_key', spec.dataset_key, keys)}"
            )
        return spec.dataset_key
    holders = [key for key in keys if len(keys) == 1 or spec.name in find(key).specs_by_name()]
    if len(holders) != 1:
        raise SpecError(f"Feature {spec.name!r} needs a dataset_key, one of {listing(keys)}.")
    return holders[0]
