"""Keeps a command from writing over what it reads."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from absl import flags

from input_gen.binding import binding_of
from input_gen.formats.files.patterns import FilePatterns, split_patterns
from input_gen.formats.images.generator import ImageFolderInputGenerator
from input_gen.formats.records.tfrecord import manifest
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.io.globs import glob
from input_gen.io.storage import as_path

_SHARDS = re.compile(r"@(\d+|\*)[^/]*$")
_KEPT_BY_A_RUN = re.compile(
    r"checkpoint|model\.ckpt-.*|.*\.gin"
    r"|(analysis|best|config_notes|contract|input_order|input_specs|known_data|metrics)\.json"
    r"|(positive_labels|snapshots|table_model)\.json"
)


def refuse_overwriting(output: str | None, *inputs: InputGenerator | FilePatterns) -> None:
    """What the flags name is protected too: spec files, gin files and the files of a run."""
    if not (output and filesystems.exists(path := as_path(output))):
        return
    if any(_is_within(path, each) for each in _read(inputs, path)):
        raise FileExistsError(
            f"{output} is among the files that this command reads, so it cannot be its output. "
            "Choose another name, outside the data."
        )


def _read(inputs: Iterable[InputGenerator | FilePatterns], output: str) -> Iterator[str]:
    given = flags.FLAGS.flag_values_dict()
    yield from map(as_path, filter(None, [given.get("specs"), *given.get("gin_file", ())]))
    if given.get("model_dir") and _KEPT_BY_A_RUN.fullmatch(posixpath.basename(output)):
        yield as_path(given["model_dir"])
    for each in inputs:
        if isinstance(each, InputGenerator):
            yield from _read_by(each)
        else:
            yield from _matches(each, os.getcwd())


def _read_by(data: InputGenerator) -> Iterator[str]:
    if isinstance(data, ImageFolderInputGenerator):
        yield as_path(data.folder, binding_of(data).folder)
    patterns = getattr(data, "file_patterns", None)
    if patterns:
        yield from _matches(patterns, binding_of(data).folder)
    for patterns in getattr(data, "dataset_map", {}).values():
        yield from _matches(patterns, binding_of(data).folder)
    for member in data.member_generators().values():
        yield from _read_by(member)


def _matches(patterns: FilePatterns, folder: str) -> Iterator[str]:
    for pattern in split_patterns(patterns, folder):
        for path in [pattern] if filesystems.exists(pattern) else glob(_SHARDS.sub("-*", pattern)):
            yield path
            prefix = manifest.prefix_of(path)
            if prefix:
                yield prefix + manifest.SUFFIX


def _is_within(path: str, other: str) -> bool:
    if filesystems.is_local(path) and filesystems.is_local(other):
        if os.path.exists(other) and os.path.samefile(path, other):
            return True
        path = os.path.realpath(path)
        other = os.path.realpath(other)
    return f"{path}/".startswith(other.rstrip("/") + "/")
