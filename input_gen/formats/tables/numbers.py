"""Numbers from text, as people write them. Arrow's cast is quick, but takes hexadecimal too."""

import contextlib
import decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import as_mask
from input_gen.formats.tables.scanner import holds
from input_gen.specs import dtypes

NULL_WORDS = ("", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "none", "\\n", "?")
"""What stands for null in a column of numbers, in any letter case. Text keeps these words."""
# These cannot be whole numbers with a mark between the thousands, as 1,234 and 1.234 can.
_SURE = r"[+-]?(\d*M(\d{1,2}|\d{4,})|(0?|\d{4,})M\d{3}|\d{1,3}(T\d{3})+M\d+)([eE][+-]?\d+)?"
SURE_COMMA = _SURE.replace("M", ",").replace("T", r"\.")
SURE_POINT = _SURE.replace("M", r"\.").replace("T", ",")
AMBIGUOUS = "ambiguous"
DECORATED = "decorated"

_ONE_GROUP = r"[+-]?[1-9]\d{0,2}M\d{3}"
DOUBTFUL_POINT = _ONE_GROUP.replace("M", r"\.")
_GROUPS = r"[+-]?[1-9]\d{0,2}(M\d{3}){2,}"
_SPACED = r"[+-]?[1-9]\d{0,2}([ '\x{a0}\x{202f}]\d{3})+([.,]\d+)?"
_WHOLE = r"[+-]?\d+(\.0*)?"
_REAL = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_LIKE_AN_ID = r"[+-]?0\d+|\+\d{7,}"
_TOO_LONG_FOR_A_FLOAT = r"[+-]?(\d{16,}|\d{17,}\.0*)"
_DASHES = ("-", "--", "\u2013", "\u2014")
_CURRENCY = r"[ \x{a0}]*\p{Sc}[ \x{a0}]*"
_DIGITS = r"[.,]?\d[\d.,' \x{a0}\x{202f}]*"
_DECORATED = (
    rf"[+-]?{_CURRENCY}(-?{_DIGITS}|\({_DIGITS}\))|[+-]?{_DIGITS}({_CURRENCY}|%)|{_DIGITS}-"
    rf"|\(({_CURRENCY})?{_DIGITS}({_CURRENCY})?\)"
)
_TRUE = ("true", "t", "yes", "y")
_FALSE = ("false", "f", "no", "n")


class Flaw(NamedTuple):
    """What is wrong with some values. `problem` follows the words "holds <the value>, "."""

    items: np.ndarray
    kind: str
    problem: str


class Spelling(NamedTuple):
    """How a column's numbers are written.

    Attributes:
        is_inferred: Whether the dtype is only a guess from other cells, so that an id with leading
            zeros must not pass for a number, nor $5 or (5).
        time_unit: What dates and timestamps are counted in, if not in their own type's unit.
    """

    has_decimal_comma: bool = False
    is_inferred: bool = False
    time_unit: str | None = None


def parse(texts: pa.Array, dtype: dtypes.DType, spelling: Spelling) -> tuple[pa.Array, list[Flaw]]:
    """The texts as 64-bit numbers. Those that spell null or have a flaw are null."""
    kind = (
        pa.float64() if dtype.is_floating else pa.uint64() if dtype == dtypes.uint64 else pa.int64()
    )
    flaws: list[Flaw] = []
    content = _content_of(texts)
    if spelling.is_inferred and (is_id := _like_an_id(texts, content, dtype)).any():
        flaws.append(lost_digits(is_id))
    # Arrow would read 0x10 as 16, and "nan" as a number.
    unusual = b"xXnN"
    if spelling.has_decimal_comma:
        unusual += b"."
    if not any(holds(content, byte) for byte in unusual):
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = texts.cast(kind)
            if not (dtype.is_floating and pc.any(pc.is_inf(numbers)).as_py()):
                return numbers, flaws
    return _parse_with_care(texts, dtype, kind, spelling, flaws), flaws


def _content_of(texts: pa.Array) -> np.ndarray:
    """The bytes of these texts alone, though they may be a slice of many more."""
    _, offsets, data = texts.buffers()
    if not (data and len(texts)):
        return np.zeros(0, np.uint8)
    edges = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]


def lost_digits(are_lost: np.ndarray) -> Flaw:
    return Flaw(np.flatnonzero(are_lost), "digits", "which would lose digits as a number.")


def _like_an_id(texts: pa.Array, content: np.ndarray, dtype: dtypes.DType) -> np.ndarray:
    lengths = pc.binary_length(texts)
    suspects = as_mask(pc.and_(pc.starts_with(texts, "0"), pc.greater(lengths, 1)))
    for start in (x for x in ("+", "-0") if holds(content, ord(x[0]))):
        suspects = suspects | as_mask(pc.starts_with(texts, start))
    if dtype.is_floating:
        suspects = suspects | as_mask(pc.greater(lengths, 15))
    if suspects.any():
        pattern = _LIKE_AN_ID
        if dtype.is_floating:
            pattern += f"|{_TOO_LONG_FOR_A_FLOAT}"
        suspects[suspects] = matches(texts.filter(suspects), pattern)
    return suspects


def _parse_with_care(
    texts: pa.Array, dtype: dtypes.DType, kind: pa.DataType, spelling: Spelling, flaws: list[Flaw]
) -> pa.Array:
    def refuse(is_bad: np.ndarray, cause: str, problem: str) -> pa.Array:
        if is_bad.any():
            flaws.append(Flaw(np.flatnonzero(is_bad), cause, problem))
        return pc.if_else(is_bad, None, texts)

    def is_among(words: tuple[str, ...]) -> np.ndarray:
        return as_mask(pc.is_in(texts, pa.array(words)))

    texts = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(texts)), "\u2212", "-")
    texts = pc.if_else(is_among(NULL_WORDS), None, texts)
    is_decorated = is_among(_DASHES) | matches(texts, _DECORATED)
    is_percent = is_decorated & as_mask(pc.ends_with(texts, "%"))
    if spelling.is_inferred:
        texts = refuse(is_decorated, DECORATED, "which may be a number, or none, or text.")
    elif is_decorated.any():
        texts = pc.if_else(is_among(_DASHES), None, _undecorated(texts, is_decorated))
    words = None if dtype == dtypes.bool else 0 if spelling.is_inferred else 1
    texts = pc.if_else(is_among(_TRUE[:words] or ("",)), "1", texts)
    texts = pc.if_else(is_among(_FALSE[:words] or ("",)), "0", texts)
    doubtful = r"\." if spelling.has_decimal_comma else ","
    texts = refuse(
        matches(texts, _ONE_GROUP.replace("M", doubtful)),
        AMBIGUOUS,
        "whose mark may part either thousands or decimals. Save the file with commas between "
        "the cells, decimal points, and no marks between the thousands.",
    )
    texts = _with_a_point(texts)
    if is_percent.any():
        texts = pc.if_else(is_percent, pc.binary_join_element_wise(texts, "e-2", ""), texts)
    what = (
        "number" if dtype.is_floating else "truth value" if dtype == dtypes.bool else "whole number"
    )
    texts = refuse(
        as_mask(texts.is_valid()) & ~matches(texts, _REAL if dtype.is_floating else _WHOLE),
        "dtype",
        f"which is no {what}. Correct it, list it in na_values, or give its spec another dtype.",
    )
    too_large = f"which {dtype.name} cannot represent. Give its spec a dtype that can, or 'string'."
    if dtype.is_floating:
        overflows = as_mask(pc.is_inf(texts.cast(kind))) & ~matches(texts, ".*inf.*")
        return refuse(overflows, "range", too_large).cast(kind)
    texts = pc.replace_substring_regex(texts, r"^\+?(-?)0*(\d+)\.?0*$", r"\1\2")
    texts = refuse(matches(texts, r"-?\d{21,}"), "range", too_large)
    limits = np.iinfo(str(kind))
    exact = texts.cast(pa.decimal128(20))
    low, high = (pa.scalar(decimal.Decimal(x), exact.type) for x in (limits.min, limits.max))
    is_beyond = as_mask(pc.or_(pc.less(exact, low), pc.greater(exact, high)))
    return refuse(is_beyond, "range", too_large).cast(exact.type).cast(kind)


def _undecorated(texts: pa.Array, is_decorated: np.ndarray) -> pa.Array:
    """Without currency and percent signs, and with a minus where accountants write (5) or 5-."""
    plain = pc.replace_substring_regex(texts, rf"{_CURRENCY}|[ \x{{a0}}\x{{202f}}]*%", "")
    plain = pc.replace_substring_regex(plain, r"^\((.*)\)$|^(.+)-$", r"-\1\2")
    return pc.if_else(is_decorated, plain, texts)


def _with_a_point(texts: pa.Array) -> pa.Array:
    """The same numbers with a decimal point, and with no marks between the thousands."""
    rules = (
        (_SPACED, r"[ '\x{a0}\x{202f}]", False),
        (f"{SURE_POINT}|{_GROUPS.replace('M', ',')}", ",", False),
        (
            f"{SURE_COMMA}|{_ONE_GROUP.replace('M', ',')}|" + _GROUPS.replace("M", r"\."),
            r"\.",
            True,
        ),
    )
    for pattern, mark, has_comma in rules if matches(texts, r".*([^\w.+-]|\..*\.).*").any() else ():
        plain = pc.replace_substring_regex(texts, mark, "")
        if has_comma:
            plain = pc.replace_substring(plain, ",", ".")
        texts = pc.if_else(matches(texts, pattern), plain, texts)
    return texts


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(texts, f"^({pattern})$"))
