"""Inferred specs give the stored values, or an error that names the option to set."""

import datetime
import decimal
import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen.formats.tables import json_lines as json_files
from tests.helpers import batches, few
from tests.tables.tables import FLOAT, INT, TEXT, columns, ragged, save

SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso", date_unit="us"
    ),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.slow
def test_a_key_that_first_appears_late_is_there(tmp_path, cli):
    rows = ({"id": n} | ({"late": 7} if n == 1000 else {}) for n in range(5000))
    path = save(tmp_path / "a.jsonl", json_lines(rows))
    assert sum(columns(path)["late"]) == 7 and "late" in ig.infer_specs(path)
    assert "'late': ig.FeatureSpec" in cli("inspect", path, "--all").out
    cli("convert", f"--table={path}", "--output=records")
    (batch,) = batches(ig.FilePatternInputGenerator("records", batch_size=5000))
    assert batch["late"].sum() == 7


@pytest.mark.slow
def test_a_column_that_the_first_look_missed_is_an_error_once_it_is_met(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "_BYTES_DESCRIBED", 2**20)
    path = save(tmp_path / "a.jsonl", '{"id": 1}\n' * 500_000 + '{"id": 2, "late": 7}\n')
    with pytest.raises(Exception, match=r"there is a column 'late'.*exclude=\['late'\]"):
        batches(ig.TableInputGenerator(path, batch_size=2**16))
    assert len(batches(ig.TableInputGenerator(path, batch_size=2**16, exclude=["late"]))) == 8
    assert list(ig.infer_specs(path)) == ["id", "late"]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_are_the_same_in_every_format(tmp_path, zone):
    times = pd.to_datetime(["2025-03-01 10:00:00.5", "2025-03-02 00:00:00.0"]).tz_localize(zone)
    frame = pd.DataFrame({"at": times.as_unit("us")})
    wanted = {"at": [round(each.timestamp() * 10**6) for each in times]}
    for kind, write in SAVERS.items():
        write(frame, path := tmp_path / f"a.{kind}")
        assert columns(path) == wanted, kind
    specs = ig.infer_specs(tmp_path / "a.parquet")
    assert columns(tmp_path / "a.csv", specs) == wanted
    assert columns(save(tmp_path / "b.csv", "at\n1970-01-02\n"), specs) == {"at": [86_400 * 10**6]}


def test_a_date_needs_another_to_tell_its_day_from_its_month(tmp_path):
    def days(*texts, **options):
        path = save(tmp_path / "a.csv", "n,on\n" + "".join(f"1,{x}\n" for x in texts))
        epoch = datetime.date(1970, 1, 1)
        found = columns(path, **options)["on"]
        return [str(epoch + datetime.timedelta(x)) if isinstance(x, int) else x for x in found]

    assert days("01/03/2025", "13/03/2025") == ["2025-03-01", "2025-03-13"]
    assert days("01/03/2025", "01/13/2025") == ["2025-01-03", "2025-01-13"]
    with pytest.raises(ig.DataError, match="dtypes"):
        days("01/03/2025", "02/03/2025")
    assert days("01/03/2025", dtypes={"on": "string"}) == ["01/03/2025"]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["$12.34", "$5.00"], [12.34, 5]),
        (["(1.5)", "2.5"], [-1.5, 2.5]),
        (["-", "2.5"], [0, 2.5]),
    ],
)
def test_numbers_as_accountants_write_them(tmp_path, cells, wanted):
    path = save(tmp_path / "a.csv", "n,x\n" + "".join(f"1,{x}\n" for x in cells))
    with pytest.raises(ig.DataError, match="Set dtypes"):
        columns(path)
    assert columns(path, dtypes={"x": float})["x"] == wanted
    assert columns(path, dtypes={"x": str})["x"] == cells


def test_numbers_among_other_words_are_text(tmp_path):
    assert columns(save(tmp_path / "a.csv", "n,x\n1,1\n1,many\n"))["x"] == ["1", "many"]


def test_a_column_that_is_empty_at_first_does_not_become_text(tmp_path):
    path = save(tmp_path / "a.csv", "n,x\n" + "1,\n" * 400_000 + "1,0.5\n" * 10)

    def last(**options):
        return batches(ig.TableInputGenerator(path, batch_size=2**17, **options))[-1]["x"][-1]

    assert last(dtypes={"x": "float32"}) == 0.5
    try:
        assert last() == 0.5
    except Exception as error:
        assert "dtypes" in str(error)


def test_ids_stay_whole_numbers(tmp_path):
    pd.DataFrame({"id": [17, None, 3], "n": 1}).to_csv(tmp_path / "a.csv", index=False)
    assert "17.0" in (tmp_path / "a.csv").read_text()
    assert repr(columns(tmp_path / "a.csv")["id"]) == "[17, 0, 3]"
    ids = [1234567890123456789, 1234567890123456788, 7.0]
    path = save(tmp_path / "a.jsonl", json_lines({"id": x} for x in ids))
    assert (
        repr(columns(path)["id"]) == repr(columns(path, {"id": INT})["id"]) == repr([*ids[:2], 7])
    )


def test_a_range_index_that_partitioning_has_cut_gives_no_invented_ids(tmp_path):
    frame = pd.DataFrame(
        {"day": [1, 2] * 3, "x": range(6)}, pd.RangeIndex(100, 106, name="user_id")
    )
    frame.to_parquet(tmp_path / "whole.parquet")
    assert columns(tmp_path / "whole.parquet")["user_id"] == list(range(100, 106))
    frame.to_parquet(tmp_path / "t", partition_cols=["day"])
    assert columns(tmp_path / "t").keys() == {"day", "x"}
    with pytest.raises(ig.DataError, match="'user_id' is missing"):
        columns(tmp_path / "t", {"user_id": INT})


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_a_column_that_some_files_lack_is_no_zeros(tmp_path, kind, cli):
    for n in range(100):
        save(tmp_path / f"t/{n}.{kind}", {"id": [n]} | ({} if n % 20 == 7 else {"x": [1]}))
    if kind != "jsonl":  # There a key that is absent is how a null is written.
        with pytest.raises(Exception, match=r"7\.\w+ lacks the column 'x'.*exclude"):
            columns(tmp_path / "t")
        assert "lacks the column 'x'" in cli("convert", "--table=t", "--output=r", status=1).err
    assert columns(tmp_path / "t", exclude=["x"]) == {"id": list(range(100))}
    assert sum(columns(tmp_path / "t", {"x": INT.replace(default=0)})["x"]) == 95


def test_a_decimal_zero_and_the_last_day_of_all(tmp_path):
    zero = pa.array([decimal.Decimal(0), decimal.Decimal(12)], pa.decimal128(38, 10))
    path = save(tmp_path / "a.parquet", {"x": zero})
    assert columns(path, {"x": INT}) == {"x": [0, 12]}
    assert columns(path, {"x": TEXT}) == {"x": ["0.0000000000", "12.0000000000"]}
    end = datetime.datetime(9999, 12, 31)
    days = (end - datetime.datetime(1970, 1, 1)).days
    path = save(tmp_path / "a.orc", {"on": [end.date()], "at": [end]})
    assert columns(path, exclude=["at"]) == {"on": [days]}
    with pytest.raises(ig.DataError, match="only from 1678 to 2261. Leave that column out"):
        columns(path)


def test_exclude_and_dtypes_must_name_columns_and_reach_the_commands(tmp_path, cli):
    path = save(tmp_path / "a.csv", "zip,leak,price\n1234,1,2\n")
    flags = ["--exclude=LEAK", "--dtypes=zip=string,price=float32", "--quoting=none"]
    rows = json.loads(cli("show", path, "--json", "--mode=eval", *flags).out)
    assert repr(rows) == repr([{"zip": "1234", "price": 2.0}])
    for option in ({"exclude": ["leek"]}, {"dtypes": {"leek": "string"}}):
        with pytest.raises(ig.SpecError, match="'leek'. Did you mean 'leak'"):
            columns(path, **option)


WORDS = st.sampled_from(
    [
        '"',
        'a "b',
        "c,d",
        "e\nf",
        "g\r\nh",
        "é=中",
        "007",
        "7",
        "7.0",
        "1e3",
        "True",
        "x\\",
        "a;b\tc",
    ]
)
ROWS = st.fixed_dictionaries(
    {
        "id": st.integers(-(2**63), 2**63 - 1) | st.integers(2**53, 2**53 + 2),
        "count": st.none() | st.integers(1, 3),
        "x": st.none() | st.integers(1, 10**6).map(lambda n: n / 64),
        "at": st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1)),
        "flag": st.booleans(),
        "word": WORDS,
        "numbers": st.lists(st.integers(-9, 9), max_size=3),
        "words": st.lists(WORDS, max_size=2),
    }
)
SPECS = {
    "id": INT,
    "count": INT.replace(default=-1),
    "x": FLOAT.replace(default=-1),
    "at": INT.replace(time_unit="microsecond"),
    "flag": ig.FeatureSpec((), "bool"),
    "word": TEXT,
    "numbers": ragged("int64"),
    "words": ragged("string"),
}


@pytest.mark.slow
@few
@given(st.lists(ROWS, min_size=3, max_size=12))
def test_any_frame_gives_the_same_values_however_pandas_saves_it(tmp_path_factory, rows):
    frame, folder = pd.DataFrame(rows), tmp_path_factory.mktemp("frames")
    wanted = {key: [-1 if row[key] is None else row[key] for row in rows] for key in SPECS}
    wanted["at"] = np.array(wanted["at"], "datetime64[us]").astype(np.int64).tolist()
    for kind, write in SAVERS.items():
        for count in (1, 3):
            (root := folder / f"{kind}-{count}").mkdir()
            size = math.ceil(len(frame) / count)
            for start in range(0, len(frame), size):
                write(frame[start : start + size].reset_index(drop=True), root / f"{start}.{kind}")
            assert columns(root, SPECS) == wanted, (kind, count)
            inferred = columns(root, exclude=["numbers", "words"])
            for key in inferred:
                pairs = set(zip(wanted[key], inferred[key], strict=True))
                assert len(pairs) == len(set(inferred[key])), (kind, count, key)
