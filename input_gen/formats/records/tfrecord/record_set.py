"""The record files behind some patterns, with all that the metadata beside them says."""

import contextlib
import dataclasses
import logging
import os
import posixpath
from collections.abc import Mapping, Sequence

from input_gen.errors import DataError, Mismatch, NoSpecs, SpecError
from input_gen.formats.files.data_files import without_links
from input_gen.formats.files.patterns import FilePatterns, match_pattern, split_patterns
from input_gen.formats.files.stored_files import for_each, looked_at, side_by_side
from input_gen.formats.records.example.messages import parse_proto
from input_gen.formats.records.tfrecord import manifest as manifests
from input_gen.formats.records.tfrecord.files import RecordFile, list_file
from input_gen.formats.records.tfrecord.other_formats import holds_records, inspected
from input_gen.formats.records.tfrecord.streams import read_records
from input_gen.io import filesystems
from input_gen.io.filesystems import is_local
from input_gen.io.stores.connections import is_in_store
from input_gen.io.stores.lookups import caching_lookups
from input_gen.specs import data_info
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import is_rearranged
from input_gen.specs.structure import SpecStructure, flatten

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True)
class RecordSet:
    """Files in stored order, none of them of zero bytes. `gaps` tells of shards that are absent."""

    files: Sequence[RecordFile]
    specs: "SpecStructure | None" = None
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    gaps: Sequence[str] = ()

    def require_specs(self) -> SpecStructure:
        if self.specs is None:
            path = self.files[0].path
            if not holds_records(path):
                raise DataError(
                    f"{path} is not a TFRecord file, or it is damaged. To read a format of your "
                    "own, yield its examples to GeneratorInputGenerator."
                )
            raise NoSpecs(
                f"No specs are set, and {path} has no manifest beside it. Set "
                "feature_spec: `input-gen inspect` or input_gen.infer_specs finds it in the files."
            )
        return self.specs

    def specs_by_name(self) -> dict[str, FeatureSpec]:
        return {spec.name or "/".join(path): spec for path, spec in flatten(self.specs).items()}


@caching_lookups()
def find_records(
    file_patterns: FilePatterns, folder: str | None = None, *, max_bad_files: float = 0
) -> RecordSet:
    """Finds the files.

    Args:
        file_patterns: What to find.
        folder: Where relative patterns count from; by default the current folder.
        max_bad_files: How many files a manifest may be wrong about, and how many sets of
            shards may have gaps.
    """
    files: dict[str, RecordFile] = {}
    repeated = []
    gaps = []
    for pattern in split_patterns(file_patterns, folder or os.getcwd()):
        paths, own_gaps = match_pattern(pattern)
        found = _listed(paths)
        if not any(file.size for file in found):
            raise DataError(f"Every file that matches {pattern!r} is empty, at zero bytes.")
        gaps += own_gaps
        for file in found:
            if files.setdefault(posixpath.normpath(file.path), file) is not file:
                repeated.append(file.path)
    once = set(without_links([file.path for file in files.values()]))
    files = {key: file for key, file in files.items() if file.path in once}
    files = dict(zip(files, _with_compression(list(files.values())), strict=True))
    if repeated:
        _log.warning(
            "Each file is read once, though the patterns list some again, such as %s. To give "
            "files more weight, use a MixtureInputGenerator.",
            repeated[0],
        )

    by_prefix: dict[str | None, list[str]] = {}
    for key, file in files.items():
        by_prefix.setdefault(manifests.prefix_of(file.path), []).append(key)
    described = []
    for prefix, keys in by_prefix.items():
        if prefix and filesystems.exists(path := prefix + manifests.SUFFIX):
            manifest = manifests.read_manifest(path)
            counted = _with_counts(path, manifest, [files[key] for key in keys], max_bad_files)
            files.update(zip(keys, counted, strict=True))
            described.append(manifest)
            gaps = [gap for gap in gaps if prefix not in gap]  # The manifest has told of those.
    if len(gaps) > max_bad_files:
        raise DataError(gaps[0])
    for gap in gaps:
        _log.warning("%s", gap)

    kept = [file for file in files.values() if file.size]
    if described:
        manifest = _agreed(described)
        return RecordSet(kept, manifest.specs, manifest.class_names, gaps)
    return RecordSet(kept, _specs_from_table(kept[0]), gaps=gaps)


def _listed(paths: Sequence[str]) -> list[RecordFile]:
    is_quick = is_local(paths[0]) or is_in_store(paths[0])  # A store's listing has told all.
    if is_quick:
        return list(map(list_file, paths))
    return side_by_side(list_file, paths)


def _with_compression(files: list[RecordFile]) -> list[RecordFile]:
    """Many objects are taken to be like a few of them. Reading each shows if it is not."""
    sample = for_each(inspected, looked_at([file for file in files if file.size]))
    by_path = {file.path: file for file in sample}
    usual = sample[-1].compression
    return [by_path.get(x.path) or dataclasses.replace(x, compression=usual) for x in files]


def _with_counts(
    path: str, manifest: manifests.Manifest, files: list[RecordFile], max_bad_files: float
) -> list[RecordFile]:
    opened = {file.path for file in looked_at(files)}
    faults = for_each(lambda x: manifests.disagreement(manifest, x, opens=x.path in opened), files)
    absent = manifest.files.keys() - filesystems.names_in(posixpath.dirname(path) or ".")
    reasons = [fault for fault in faults if fault] + [f"{name} is gone" for name in sorted(absent)]
    if len(reasons) > max_bad_files:
        raise DataError(
            f"The manifest {path} is stale: {reasons[0]}. If the files are cut off or damaged, "
            "copy them again. If they were changed on purpose, delete the manifest and give the "
            "specs yourself."
        )
    for reason in reasons:
        _log.warning("The manifest %s is stale: %s.", path, reason)
    return [
        file
        if fault
        else dataclasses.replace(file, count=manifest.files[posixpath.basename(file.path)].records)
        for file, fault in zip(files, faults, strict=True)
    ]


def _agreed(described: list[manifests.Manifest]) -> manifests.Manifest:
    """The first manifest, once no other gives the same stored values another meaning."""
    first = described[0]
    specs = flatten(first.specs)
    for other in described[1:]:
        clashes = [
            key
            for key, names in other.class_names.items()
            if first.class_names.get(key, names) != names
        ]
        for path, spec in flatten(other.specs).items():
            own = specs.get(path, spec)
            if is_rearranged(own, spec) or (spec.data_format == "raw" and spec.dtype != own.dtype):
                clashes.append("/".join(path))
        if clashes:
            raise DataError(
                f"The manifests of {min(first.files)} and {min(other.files)} give {clashes[0]!r} "
                "different dtypes, shapes or class names. Read them with a generator each."
            )
    return first


def _specs_from_table(file: RecordFile) -> "SpecStructure | None":
    folder = posixpath.dirname(posixpath.abspath(file.path) if is_local(file.path) else file.path)
    for place in (folder, posixpath.dirname(folder)):
        if filesystems.exists(path := posixpath.join(place, data_info.FILE_NAME)):
            try:
                specs = data_info.read_data_info(path)
            except (SpecError, DataError) as error:
                if place == folder:
                    raise
                _log.warning("A table above the records' folder is passed over: %s", error)
                continue
            keys = _first_keys(file)
            if keys is None or keys & specs.keys():
                return specs
    return None


def _first_keys(file: RecordFile) -> set[str] | None:
    with contextlib.suppress(Mismatch):
        for record in read_records(file):
            example = parse_proto(record)
            return {*example.context.feature, *example.feature_lists.feature_list} or None
    return None
