"""Holds the parser to protobuf on random records, in every encoding and with every damage.

`NUMBA_BOUNDSCHECK=1 python -m tests.formats.fuzz SECONDS [SEED]` runs it for as long as you like.
"""

import collections
import itertools
import random
import struct
import sys
import time

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from input_gen.engine.columns.strings import as_strings
from input_gen.engine.columns.values import as_array
from input_gen.formats.records.example.kernels import ABSENT, BYTES, CONTEXT, FEATURE_LISTS, FLOATS
from input_gen.formats.records.example.tape import Key, Keys

NAMES = ["a", "b", "c", "", "é✓𝄞", "12345678", "123456789", "a\0", "long/" * 30]
KINDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}
TELLING_BYTES = b"\x00\x01\x02\x08\x0a\x0b\x0c\x0d\x12\x1a\x22\x7f\x80\xc0\xe0\xed\xf4\xff"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def unknown_field(rng):
    if rng.random() > 0.03:
        return b""
    number = rng.choice([4, 15, 16, 2**29 - 1])
    return rng.choice(
        [
            field(number, rng.randbytes(rng.randrange(5))),
            varint(number << 3) + varint(rng.getrandbits(64)),
            varint(number << 3 | 1) + rng.randbytes(8),
            varint(number << 3 | 5) + rng.randbytes(4),
        ]
    )


def value_list(rng, kind):
    count = rng.choice([0, 1, 1, 1, 1, 2, 3, 40])
    if kind == BYTES:
        fields = [field(1, rng.randbytes(rng.choice([0, 1, 8, 110, 130]))) for _ in range(count)]
        return field(kind, b"".join(fields) + unknown_field(rng))
    if kind == FLOATS:
        tag, values = b"\x0d", [struct.pack("<f", rng.gauss(0, 9)) for _ in range(count)]
    else:
        tag, values = b"\x08", [varint(rng.getrandbits(rng.randint(1, 64))) for _ in range(count)]
    if rng.random() < 0.2:
        return field(kind, b"".join(tag + value for value in values) + unknown_field(rng))
    return field(kind, field(1, b"".join(values)) + unknown_field(rng))


def feature(rng):
    lists = [value_list(rng, rng.randint(1, 3)) for _ in range(rng.choice([1] * 9 + [0, 2]))]
    return b"".join(lists) + unknown_field(rng)


def entry(rng, side):
    value = feature(rng)
    if side == FEATURE_LISTS:
        value = b"".join(field(1, feature(rng)) for _ in range(rng.randrange(4)))
    parts = [field(1, rng.choice(NAMES).encode()), field(2, value + unknown_field(rng))]
    if rng.random() < 0.1:
        parts = rng.sample(parts, rng.randint(1, 2))
    return field(1, b"".join(parts))


def valid_record(rng):
    maps = []
    for side in rng.choice([[1], [1], [1], [1, 2], [2], [2, 1, 1]]):
        entries = [entry(rng, side) + unknown_field(rng) for _ in range(rng.randint(1, 4))]
        maps.append(field(side, b"".join(entries)) + unknown_field(rng))
    return b"".join(maps)


def mutated(rng, record):
    data = bytearray(record)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, how = rng.randrange(len(data) or 1), rng.randrange(8)
        if how == 0:
            del data[at:]
        elif how == 1:
            del data[at : at + rng.randint(1, 3)]
        elif how == 2:
            data[at:at] = rng.choice([b"\xff" * 9, varint(2**31), varint(-1), data[: at % 20]])
        elif how == 3:
            data[at : at + 1] = [rng.choice(TELLING_BYTES)]
        elif how == 4:
            data[at : at + 4] = rng.choices(TELLING_BYTES + b"\x90\xa0\xbf", k=4)
        elif how == 5 and data:
            data[at] = (data[at] + rng.choice([-2, -1, 1, 2])) % 256
        elif data:
            data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def by_protobuf(record, keys):
    """For each key its values, or the code for a lack of them. `None` if protobuf refuses it."""
    try:
        example = tf.train.SequenceExample.FromString(record)
    except (DecodeError, UnicodeDecodeError):
        return None

    def values(feature, wanted):
        kind = feature.WhichOneof("kind")
        if kind and KINDS[kind] != wanted:
            return ABSENT - KINDS[kind]
        return list(map(repr, getattr(feature, kind).value)) if kind else []

    found = []
    for side, name, kind, is_single in keys:
        stored = example.context.feature if side == CONTEXT else example.feature_lists.feature_list
        if name not in stored:
            found.append(ABSENT)
        elif side == CONTEXT:
            own = values(stored[name], kind)
            found.append([len(own), *own[:1]] if is_single and isinstance(own, list) else own)
        else:
            found.append([values(step, kind) for step in stored[name].feature])
    return found


def by_the_parser(tape, row, keys):
    def values(first, count, kind):
        if count < 0:
            return count
        own = tape.of_kind(kind)[first : first + count].tolist()
        if kind == BYTES:
            own = [tape.data[start : start + size].tobytes() for start, size in own]
        return list(map(repr, own))

    if row in tape.unreadable:
        return None
    found = []
    places = zip(tape.firsts[:, row].tolist(), tape.counts[:, row].tolist(), strict=True)
    for key, (first, count) in zip(keys, places, strict=True):
        if key.is_single and count >= 0:
            (value,) = as_array(tape.singles(np.array([first]), key.kind)).tolist()
            assert count or not value
            found.append([count, repr(value)][: count + 1])
        elif key.side == CONTEXT or count < 0:
            found.append(values(first, count, key.kind))
        else:
            steps = tape.of_kind(BYTES)[first : first + count].tolist()
            found.append([values(*step, key.kind) for step in steps])
    return found


def one_round(seed):
    """Raises if the two differ. Returns how often each outcome came about."""
    rng, outcomes = random.Random(seed), collections.Counter()
    wanted = rng.sample(list(itertools.product((1, 2), NAMES)), rng.randint(1, 12))
    keys = [
        Key(side, name, rng.randint(1, 3), side == 1 and rng.random() < 0.5)
        for side, name in wanted
    ]
    valid = [valid_record(rng) for _ in range(10)]
    records = valid + [mutated(rng, record) for record in valid * 20]
    parser = Keys(keys)
    together = parser.parse([as_strings(records[:7]), as_strings(records[7:])])
    for row, record in enumerate(records):
        expected, found = by_protobuf(record, keys), by_the_parser(together, row, keys)
        assert found == expected or (found is None and row >= len(valid)), (seed, record)
        # Alone in its buffer, any read beyond the record is out of bounds.
        assert by_the_parser(parser.parse([as_strings([record])]), 0, keys) == found, (seed, record)
        outcomes["refused by both" if expected is None else "read" if found else "refused"] += 1
    return outcomes


if __name__ == "__main__":
    totals, first = collections.Counter(), int(sys.argv[2]) if sys.argv[2:] else 0
    for seed in itertools.count(first):
        totals += one_round(seed)
        is_last = time.process_time() > float(sys.argv[1])
        if is_last or seed % 10_000 == 0:
            print(f"Seed {seed}, {time.process_time():.0f} CPU-seconds: {dict(totals)}", flush=True)
        if is_last:
            break
