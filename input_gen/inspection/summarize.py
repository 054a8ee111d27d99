"""What record files and tables hold, and the specs that read them, found without any specs."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tqdm.auto import tqdm

from input_gen.errors import DataError, Mismatch, whole_number
from input_gen.formats.files.patterns import FilePatterns
from input_gen.formats.records.example.messages import parse_proto
from input_gen.formats.records.tfrecord.counts import count_records
from input_gen.formats.records.tfrecord.files import FRAME_BYTES, RecordFile
from input_gen.formats.records.tfrecord.record_set import RecordSet, find_records
from input_gen.formats.records.tfrecord.streams import read_records
from input_gen.formats.tables.files import holds_tables
from input_gen.formats.tables.generator import TableInputGenerator
from input_gen.inspection.statistics import FeatureStatistics
from input_gen.specs.feature_spec import DENSE, FeatureSpec, as_layout, example_shape, is_image

_SAMPLE_FILES = 100
_SAMPLE_BYTES = 2**27
_BYTES_QUICK_TO_COUNT = 2**30
_MOST_FEATURES = 100_000
_MOST_FAULTS = 10
_PADDED_IDS = (
    "Its lists vary in length, so batches are padded with 0. If it holds ids for feature columns, "
    "they would take that for id 0: set layout='sparse' (--layout=sparse)."
)


@dataclasses.dataclass(frozen=True)
class Summary:
    """Holds the description of some files that `summarize` made.

    Attributes:
        files: The number of files.
        bytes: The total size of the files.
        compression: The number of files that use each kind of compression.
        records: The total number of records. It is an estimate unless `is_count_exact`.
        is_count_exact: Whether `records` was counted rather than estimated.
        records_read: The number of records on which `features` and `specs` are based.
        features: A dict of statistics for each stored key: type, steps, length, missing, range,
            mean, not_finite, bytes, commonest, image and notes.
        specs: A spec for each stored key. Specs that a manifest or a table declares take precedence
            over inferred ones.
        faults: Messages about the first records that could not be read.
    """

    files: int
    bytes: int
    compression: dict[str, int]
    records: int
    is_count_exact: bool
    records_read: int
    features: dict[str, dict[str, Any]]
    specs: dict[str, FeatureSpec]
    faults: list[str]


def summarize(
    file_patterns: FilePatterns, *, max_records: int | None = 10_000, **table_options: Any
) -> Summary:
    """Describes the contents of TFRecord files or a table, without needing specs.

    Args:
        file_patterns: The record files or the table, as paths, glob patterns or folders.
        max_records: The size of the sample, which is spread over the files. `None` reads all
            records.
        **table_options: Options of `TableInputGenerator`, such as `delimiter` or `partitions`.

    Returns:
        A `Summary` dataclass. Its main fields are `records` (an estimate unless `is_count_exact`),
        `features` (statistics by stored key), `specs` (a `FeatureSpec` by stored key) and `faults`
        (messages about unreadable records).
    """
    return summarize_files(file_patterns, max_records, DENSE, table_options)


def infer_specs(
    file_patterns: FilePatterns,
    *,
    max_records: int | None = None,
    layout: str = "dense",
    **table_options: Any,
) -> dict[str, FeatureSpec]:
    """Infers the specs of TFRecord files or a table from the data.

    Bytes that are not an encoded image get a string spec, because only a manifest could give the
    dtype of a raw array.

    Args:
        file_patterns: The record files or the table, as paths, glob patterns or folders.
        max_records: The size of a sample to infer from. By default every record is read.
        layout: The layout for variable-length lists: `"dense"`, `"sparse"` or `"ragged"`. Feature
            columns need `"sparse"`.
        **table_options: Options of `TableInputGenerator`, such as `delimiter` or `partitions`.

    Returns:
        A dict from each stored key to its `FeatureSpec`.
    """
    return summarize_files(file_patterns, max_records, as_layout(layout), table_options).specs


def summarize_files(
    file_patterns: FilePatterns, max_records: int | None, layout: str, options: Mapping[str, Any]
) -> Summary:
    if options or holds_tables(file_patterns):
        return summarize_table(TableInputGenerator(file_patterns, **options), max_records, layout)
    records = find_records(file_patterns, max_bad_files=math.inf)
    return summarize_records(records, max_records, layout)


def summarize_table(data: TableInputGenerator, max_rows: int | None, layout: str) -> Summary:
    from input_gen.inspection.table_facts import facts_of_table

    if max_rows is not None:
        whole_number("max_records", max_rows, least=1)
    found = facts_of_table(data.table_files(), data.table_options(), max_rows)
    # In a table, an empty default also fills the nulls within lists.
    found["specs"] = {
        key: _laid_out(spec, layout, keeps_default=True) for key, spec in found["specs"].items()
    }
    for key, spec in found["specs"].items():
        if _is_padded_id_list(spec):
            found["features"][key]["notes"].append(_PADDED_IDS)
    return Summary(**found)


def summarize_records(records: RecordSet, max_records: int | None, layout: str = DENSE) -> Summary:
    files = records.files
    size = sum(file.size for file in records.files)
    seen: dict[tuple[str, bool], FeatureStatistics] = {}
    faults: list[str] = []
    read = bytes_read = 0
    declared = {key: _laid_out(spec, layout) for key, spec in records.specs_by_name().items()}
    sample = _sample(files, max_records, faults)
    for place, record in tqdm(
        sample, "Reading", unit=" records", delay=1, disable=None, leave=False
    ):
        try:
            example = parse_proto(record)
        except Mismatch as fault:
            faults.append(str(fault.at(place)))
            del faults[_MOST_FAULTS:]
            continue
        read = read + 1
        bytes_read = bytes_read + len(record) + FRAME_BYTES
        lists = {(name, False): [each] for name, each in example.context.feature.items()}
        lists |= {
            (name, True): each.feature for name, each in example.feature_lists.feature_list.items()
        }
        for stored, each in lists.items():
            if stored not in seen:
                seen[stored] = FeatureStatistics(*stored, declared.get(stored[0]))
            seen[stored].add(each)
        if len(seen) > _MOST_FEATURES:
            raise DataError(f"{place}: there are over {_MOST_FEATURES:,} keys, which is the limit.")
    if not read:
        raise DataError(faults[0] if faults else f"There are no records in {files[0].path}.")

    is_exact = (
        size < _BYTES_QUICK_TO_COUNT
        or max_records is None
        or all(f.count is not None for f in files)
    )
    total = sum(count_records(files, mark_damage=True)) if is_exact else size * read // bytes_read
    features = {}
    specs = {}
    for (name, is_list), statistics in sorted(seen.items()):
        key = f"{name}_list" if is_list and (name, False) in seen else name
        features[key] = statistics.facts(read)
        own_name = None if key == name else name
        specs[key] = declared.get(name) or _laid_out(statistics.spec(read), layout).replace(
            name=own_name
        )
        if name in declared:
            features[key]["notes"] = statistics.warnings()
        if _is_padded_id_list(specs[key]):
            features[key]["notes"].append(_PADDED_IDS)
    return Summary(
        files=len(files),
        bytes=size,
        compression=dict(collections.Counter(file.compression or "none" for file in files)),
        records=total,
        is_count_exact=is_exact,
        records_read=read,
        features=features,
        specs=declared or specs,
        faults=faults[:_MOST_FAULTS],
    )


def _laid_out(spec: FeatureSpec, layout: str, *, keeps_default: bool = False) -> FeatureSpec:
    if layout == DENSE or None not in example_shape(spec) or is_image(spec):
        return spec
    default = None if spec.default == () and not keeps_default else spec.default
    return spec.replace(layout=layout, default=default, pad_value=None)


def _is_padded_id_list(spec: FeatureSpec) -> bool:
    is_list = spec.shape == (None,) and not (spec.is_sequence or spec.data_format)
    return is_list and spec.dtype.is_integer and spec.layout == DENSE and spec.pad_value is None


def _sample(
    files: Sequence[RecordFile], max_records: int | None, faults: list[str]
) -> Iterator[tuple[str, bytes]]:
    """Records with their places. What a short file leaves of its quota goes to the next ones."""
    records_left = math.inf
    bytes_left = math.inf
    if max_records is not None:
        records_left = whole_number("max_records", max_records, least=1)
        bytes_left = _SAMPLE_BYTES
        files = files[:: math.ceil(len(files) / min(_SAMPLE_FILES, max_records))]
    for position, file in enumerate(files):
        later = 1 - 1 / (len(files) - position)
        record_floor, byte_floor = (
            (0, 0) if max_records is None else (records_left * later, bytes_left * later)
        )
        try:
            for index, record in enumerate(read_records(file)):
                if index < file.skip:
                    continue
                is_past_range = not file.is_whole and index >= file.skip + (file.count or 0)
                if is_past_range or records_left <= record_floor or bytes_left <= byte_floor:
                    break
                yield f"{file.path}, record {index}", record
                records_left = records_left - 1
                bytes_left = bytes_left - len(record)
        except Mismatch as fault:
            faults.append(str(fault))
