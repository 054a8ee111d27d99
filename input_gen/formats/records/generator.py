"""TFRecord files, by pattern."""

import dataclasses
import math
from typing import Any

from input_gen.binding import binding_of
from input_gen.engine.source import Source
from input_gen.formats.files.patterns import FilePatterns, as_list
from input_gen.formats.records.source import RecordSource
from input_gen.formats.records.tfrecord.record_set import find_records
from input_gen.generator import BuiltInGenerator
from input_gen.registry import register
from input_gen.specs.schema import Schema


@register("file_pattern")
class FilePatternInputGenerator(BuiltInGenerator):
    """Reads TFRecord files from a disk or an object store.

    The files may be uncompressed, or compressed with GZIP or ZLIB.

    Args:
        file_patterns: A glob pattern, a path, a folder, or `name@N` for a set of N numbered files.
            Give several as a list, or joined by commas.
        file_fraction: The fraction of the files to read, starting from the first. At least one file
            is always read.
        **options: See `InputGenerator`.
    """

    def __init__(self, file_patterns: FilePatterns, *, file_fraction: float = 1.0, **options: Any):
        super().__init__(**options)
        as_list(file_patterns)
        if not 0 < file_fraction <= 1:
            raise ValueError(f"file_fraction must be above 0 and at most 1, not {file_fraction}.")
        self.file_patterns = file_patterns
        self.file_fraction = file_fraction

    def make_source(self, mode: str) -> Source:
        is_tolerant = self.max_bad_records > 0
        records = find_records(
            self.file_patterns, binding_of(self).folder, max_bad_files=self.max_bad_records
        )
        count = max(math.floor(len(records.files) * self.file_fraction + 1e-9), 1)
        records = dataclasses.replace(records, files=records.files[:count])
        schema = self._schema(mode, lambda: Schema(records.require_specs()))
        return RecordSource(records, schema, mode, mark_damage=is_tolerant)
