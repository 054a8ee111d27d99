"""Tells from its first rows how a delimited file is written. `delimited.py` checks the rest."""

import codecs
import collections
import logging
import re
from collections.abc import Collection, Sequence

import numpy as np

from input_gen.errors import DataError
from input_gen.formats.tables.decoding import head_of
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.headers import MOST_TITLE_ROWS, FirstRows, header_of, top_row
from input_gen.formats.tables.lines import HEAD_BYTES, Dialect, newline_of
from input_gen.formats.tables.numbers import DOUBTFUL_POINT, SURE_COMMA, SURE_POINT
from input_gen.formats.tables.options import BACKSLASH, DOUBLE, NO_QUOTING, TableOptions
from input_gen.formats.tables.scanner import Scan, Syntax, scan_rows
from input_gen.formats.tables.table import plain

_DELIMITERS = ",;\t|"
_ROWS_LOOKED_AT = 4 * MOST_TITLE_ROWS
_LEAST_AGREEMENT = 0.6
_DECLARATION = re.compile(rb'"?sep=([^"\r\n])"?[ ,;]*[\r\n]+', re.IGNORECASE)  # Excel obeys it.
_log = logging.getLogger("input_gen")


def sniff(file: TableFile, options: TableOptions, wanted: Collection[str]) -> Dialect:
    """`wanted` are the names that the specs read, which help to find the header."""
    head, skipped, sample = _best_sample(file, options, wanted)
    if sample is None:
        return Dialect(preamble=head.rstrip())
    names, has_header = header_of(file, sample, options.column_names)
    if sample.top:
        _log.info("%s: %d rows at the top are taken for a title.", file.path, sample.top)
    start = (sample.scan.stops if has_header else sample.scan.starts)[sample.top]
    last_named = max((at for at, name in enumerate(names) if name), default=0)
    # A quoted cell of a TSV seldom holds tabs, so there a sign of quoting is not proof enough.
    is_known = sample.syntax.delimiter != b"\t" and _needs_quotes(sample.scan, sample.syntax)
    return Dialect(
        preamble=head[: skipped + start],
        newline=newline_of(head),
        syntax=sample.syntax,
        names=tuple(names),
        decimal_commas=_decimal_commas(sample, names),
        numeric=tuple(filter(sample.holds_numbers, range(sample.width))),
        empty=tuple(range(last_named + 1, len(names))),
        is_quoting_known=bool(options.quoting) or is_known,
    )


def seems_delimited(file: TableFile, options: TableOptions, wanted: Collection[str]) -> bool:
    """Whether a file whose name does not tell is CSV, and not lines of text."""
    sample = _best_sample(file, options, wanted)[2]
    if sample is None or sample.matches:
        return True
    return sample.width > 1 and sample.agreeing > max(0.9 * len(sample.rows), 1)


def _best_sample(
    file: TableFile, options: TableOptions, wanted: Collection[str]
) -> tuple[bytes, int, FirstRows | None]:
    """The file's head, where in that the rows begin, and how they read if there are any."""
    head, is_all = head_of(file, options.encoding, HEAD_BYTES)
    skipped = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    delimiters = list(_DELIMITERS.replace(options.list_separator or '"', ""))
    declared = _DECLARATION.match(head, skipped)
    if declared:
        delimiters = [declared[1].decode()]
        skipped = declared.end()
    text = head[skipped:]
    given = options.column_names
    names = set(map(plain, given or wanted))
    samples = []
    for delimiter in map(str.encode, [options.delimiter] if options.delimiter else delimiters):
        syntax = Syntax(delimiter, options.quoting or _quoting(text, delimiter))
        scan = _scan(text, syntax)
        if len(scan.starts):
            rows = _cells(text, scan.only(slice(_ROWS_LOOKED_AT)), syntax)
            samples.append(FirstRows(syntax, scan, *top_row(rows, names, given)))
        elif is_all:
            return head, skipped, None
        else:
            raise DataError(
                f"{file.path} has no whole row in its first {HEAD_BYTES >> 20} MiB, the limit for "
                "a header. Write such data as Parquet."
            )

    def merit(sample: FirstRows) -> tuple[int, bool, bool, int]:
        rows = len(sample.rows) - sample.top
        is_delimited = sample.width > 1 and sample.agreeing >= _LEAST_AGREEMENT * rows
        return sample.matches, sample.width == len(given or ()), is_delimited, sample.agreeing

    best, *others = sorted(samples, key=merit, reverse=True)
    if others and merit(others[0]) == merit(best) and merit(best)[2] and len(best.rows) > 1:
        one, other = (each.syntax.delimiter.decode() for each in (best, others[0]))
        raise DataError(
            f"{file.path} can be split at {one!r} as well as at {other!r}. Say which with "
            "`delimiter`."
        )
    return head, skipped, best


def _quoting(text: bytes, delimiter: bytes) -> str:
    """The way under which more rows are whole. Where nothing tells, it is the standard's."""

    def misfits(quoting: str) -> int:
        scan = _scan(text, syntax := Syntax(delimiter, quoting))
        widths = collections.Counter(scan.widths(syntax).tolist())
        return len(scan.strays) + len(scan.starts) - max(widths.values(), default=0)

    if b'\\"' in text and misfits(BACKSLASH) < misfits(DOUBLE):
        return BACKSLASH
    if delimiter == b"\t" and b'"' in text and delimiter in text:
        scan = _scan(text, syntax := Syntax(delimiter))
        # A writer that quotes at all would have quoted the cells that hold these.
        bare = np.array([x.start() for x in re.finditer(rb'(?<!")"(?!")', text)], np.int64)
        has_bare = (scan.unquoted(bare) & ~np.isin(bare, scan.quoted)).any()
        if has_bare and not _needs_quotes(scan, syntax) and misfits(NO_QUOTING) <= misfits(DOUBLE):
            return NO_QUOTING
    return DOUBLE


def _needs_quotes(scan: Scan, syntax: Syntax) -> bool:
    """Whether a cell of one line is quoted that could not do without."""
    cells = (
        bytes(scan.text[start + 1 : stop]) for start, stop in scan.quoted.reshape(-1, 2).tolist()
    )
    of_one_line = (x for x in cells if b"\n" not in x and b"\r" not in x)
    return any(syntax.mark in cell or b'""' in cell for cell in of_one_line)


def _scan(text: bytes, syntax: Syntax) -> Scan:
    return scan_rows(text, syntax, np.array([len(text)]))


def _cells(text: bytes, scan: Scan, syntax: Syntax) -> list[list[str]]:
    """Rows of any width, which Arrow would refuse."""
    marks = scan.marks(syntax)
    rows = []
    escaped = rb'\\(["\\])' if syntax.quoting == BACKSLASH else rb'"(")'
    for start, stop in zip(scan.starts.tolist(), scan.stops.tolist(), strict=True):
        own = marks[slice(*np.searchsorted(marks, [start, stop]))].tolist()
        starts = [start, *(at + len(syntax.delimiter) for at in own)]
        cells = [text[low:high].strip() for low, high in zip(starts, [*own, stop], strict=True)]
        if syntax.quoting != NO_QUOTING:
            are_quoted = (len(x) > 1 and x[:1] == x[-1:] == b'"' for x in cells)
            pairs = zip(cells, are_quoted, strict=True)
            cells = [re.sub(escaped, rb"\1", x[1:-1]) if is_quoted else x for x, is_quoted in pairs]
        rows.append([cell.decode().strip() for cell in cells])
    return rows


def _decimal_commas(sample: FirstRows, names: Sequence[str]) -> frozenset[str]:
    def showing(pattern: str) -> set[str]:
        shows = re.compile(pattern).fullmatch
        columns = enumerate(names[: sample.width])
        return {name for at, name in columns if any(map(shows, sample.column(at)))}

    commas = showing(SURE_COMMA)
    points = showing(SURE_POINT)
    # A file has one decimal mark. Spreadsheets part cells by semicolons where that is the comma.
    delimiter = sample.syntax.delimiter
    if commas and not points and delimiter != b",":
        return frozenset(names)
    if delimiter == b";" and not points:
        return frozenset(showing(DOUBTFUL_POINT))
    return frozenset(commas - points)
