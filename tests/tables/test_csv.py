import bz2
import csv
import gzip
import io
import lzma

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from tests.helpers import SHARED_DATA, needs_shared_data, run_python
from tests.tables.tables import FLOAT, INT, TEXT, columns, ragged, save

CLEAN = "id,zip,country,price\n1,00417,NA,1.5\n2,12345,Perú,20.25\n3,99501,US,1250.125\n"
WANTED = {
    "id": [1, 2, 3],
    "zip": ["00417", "12345", "99501"],
    "country": ["NA", "Perú", "US"],
    "price": [1.5, 20.25, 1250.125],
}
SPECS = {"id": INT, "zip": TEXT, "country": TEXT, "price": FLOAT}
HEADER, BODY = CLEAN.split("\n", 1)
QUOTED = '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1]
AS_SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN[:-1],
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace(",", "  , ").replace("\n", " \n "),
    "all quoted": QUOTED,
    "spaces before quotes": QUOTED.replace(",", ", "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n") + '"","","",""\n',
    "title": "Prices in 2026\n\n" + CLEAN,
    "padded title": "Prices,,,\nExported on,2026-03-01,,\n,,,\n" + CLEAN,
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index of pandas": ",id,zip,country,price\n" + "".join(f"0,{x}\n" for x in BODY.split()),
    "gzip": gzip.compress(HEADER.encode() + b"\n") + gzip.compress(BODY.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result(way, tmp_path):
    path = save(tmp_path / "a.csv", AS_SAVED[way])
    assert columns(path) == WANTED
    shuffled = columns(path, SPECS, "train")
    assert sorted(zip(*(shuffled[x] for x in SPECS), strict=True)) == list(
        zip(*WANTED.values(), strict=True)
    )


def test_headers_match_in_any_letter_case_and_order(tmp_path):
    save(tmp_path / "a.csv", f"{HEADER.upper()}\n{BODY}")
    save(tmp_path / "b.csv", "Price;Country;Zip;Id\n0,5;FR;75001;4\n")
    more = {"id": [4], "zip": ["75001"], "country": ["FR"], "price": [0.5]}
    wanted = {key: WANTED[key] + more[key] for key in WANTED}
    assert columns(tmp_path, SPECS) == wanted
    found = columns(tmp_path, label_keys=["price"])
    assert found["price"] == wanted["price"] and found["ZIP"] == wanted["zip"]


@pytest.mark.parametrize("text", [BODY, CLEAN, "|a note\n" + BODY, "a,b,c,d\n" + BODY])
def test_column_names_name_the_columns_with_or_without_a_header(text, tmp_path):
    assert columns(save(tmp_path / "a.csv", text), column_names=list(WANTED)) == WANTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_by_the_user(encoding, tmp_path):
    path = save(tmp_path / "a.csv", CLEAN.encode(encoding))
    assert columns(path, encoding=encoding) == WANTED
    with pytest.raises(ig.DataError, match="not UTF-8 text.*encoding"):
        columns(path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BODY, {}, "no header.*column_names"),
        (BODY, {"column_names": ["a", "b"]}, "4 columns, but column_names has 2"),
        ("a,b;c\nd,e;f\ng,h;i\n", {}, "',' as well as at ';'.*delimiter"),
        ('id,n\n1,"1,234"\n2,5\n', {}, "line 2: feature 'n' holds '1,234'.*thousands or decimals"),
        ("n;m\n2,5;1\n1.234;1\n", {}, "line 3: feature 'n' holds '1.234'.*thousands or decimals"),
        ("n;m\n12;1\n1.234;1\n", {}, "line 3: feature 'n' holds '1.234'.*thousands or decimals"),
        ("n,m\n1,a\0b\n", {}, "holds NUL bytes"),
        ("id,n,n\n1,2,3\n", {}, "several columns that 'n' may mean"),
        ("id,n\n", {}, "no rows"),
        (CLEAN, {"feature_spec": {"prize": FLOAT}}, "a.csv: feature 'prize' is missing.*'price'"),
    ],
)
def test_what_is_ambiguous_or_absent_is_named(text, options, message, tmp_path):
    with pytest.raises(ig.DataError, match=message):
        columns(save(tmp_path / "a.csv", text), options.pop("feature_spec", None), **options)


def test_inference_loses_no_digit_and_no_word(tmp_path):
    text = (
        "long,large,hex,country,flag,count,real\n"
        "12345678901234567890,9007199254740993,12e345,NA,True,NA,260.5\n"
        "12345678901234567891,-3,1e5,NA,false,7,\n"
    )
    assert columns(save(tmp_path / "a.csv", text)) == {
        "long": ["12345678901234567890", "12345678901234567891"],
        "large": [2**53 + 1, -3],
        "hex": ["12e345", "1e5"],
        "country": ["NA", "NA"],
        "flag": [True, False],
        "count": [0, 7],
        "real": [260.5, 0.0],
    }
    dtypes = [spec.dtype.name for spec in ig.infer_specs(tmp_path).values()]
    assert dtypes == ["string", "int64", "string", "string", "bool", "int64", "float64"]


@pytest.mark.parametrize(("late", "dtype"), [("00417", "string"), ("2.5", "float64")])
def test_a_late_cell_that_belies_the_inferred_dtype_is_an_error(late, dtype, tmp_path):
    path = save(tmp_path / "a.csv", "n,m\n" + "1,1\n" * 120_000 + f"{late},1\n")
    with pytest.raises(ig.DataError, match=f"line 120002: feature 'n' holds '{late}'"):
        columns(path)
    assert ig.infer_specs(path)["n"].dtype == dtype


def test_a_typo_that_turns_a_column_into_text_is_told(tmp_path, caplog):
    path = save(tmp_path / "a.csv", "n,m\n" + "1,1\n" * 50 + "1o,1\n")
    assert columns(path)["n"][-1] == "1o"
    assert "line 52: feature 'n' holds '1o'" in caplog.text


def test_numbers_are_taken_as_people_write_them(tmp_path):
    rows = ["3.0;1e3;yes", "+3;-.5;F", "007;1 234,5;1", f"{2**64 - 1};inf;no", "1.234.567;2,50;0"]
    path = save(tmp_path / "a.csv", "\n".join(["n;x;b", *rows]))
    specs = {"n": INT.replace(dtype="uint64"), "x": FLOAT, "b": INT.replace(dtype="bool")}
    assert columns(path, specs) == {
        "n": [3, 3, 7, 2**64 - 1, 1_234_567],
        "x": [1000, -0.5, 1234.5, float("inf"), 2.5],
        "b": [True, False, True, False, False],
    }


BAD_CELLS = [
    ("0xFFFFFFFFFFFFFFFF,1", "'n' holds '0xFFFFFFFFFFFFFFFF', which is no whole number"),
    ("3.5,1", "'n' holds '3.5', which is no whole number"),
    (f"{2**63},1", f"'n' holds '{2**63}', which int64 cannot represent"),
    ("1,1e39", "'x' holds '1e39', which float32 cannot represent"),
    ("1,12e345", "'x' holds '12e345', which float32 cannot represent"),
    ("NA,1", "'n' is null"),
    ("1,2,3", "the row has 3 cells, but the table has 2"),
    ("1", "the row has 1 cell,"),
    ('1,"2', "a quote opens a cell, but none closes it"),
]


@pytest.mark.slow
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_bad_cells_are_named_and_count_against_max_bad_records(compress, tmp_path, caplog):
    good = [f'{n},"{n}"\r\n\r\n' for n in range(len(BAD_CELLS) + 5)]
    mixed = [f"{bad}\r\n{row}" for (bad, _), row in zip(BAD_CELLS, good[5:], strict=True)]
    path = save(tmp_path / "a.csv", compress("".join(["n,x\r\n", *good[:5], *mixed]).encode()))
    specs = {"n": INT, "x": FLOAT.replace(dtype="float32")}
    for mode in ("eval", "train"):
        found = columns(path, specs, mode, max_bad_records=len(BAD_CELLS))
        assert sorted(found["n"]) == sorted(found["x"]) == list(range(len(good)))
    for number, (_, message) in enumerate(BAD_CELLS):
        line = next(x for x in caplog.messages if f"a.csv, line {12 + 3 * number}: " in x)
        assert message in line
    with pytest.raises(ig.DataError, match="line 12: feature 'n'"):
        columns(path, specs)
    with pytest.raises(ig.DataError, match="one more than max_bad_records=8"):
        columns(path, specs, "train", max_bad_records=8)
    assert ig.validate(ig.TableInputGenerator(path, feature_spec=specs)).bad_examples == 9


def test_a_quote_that_is_never_closed_loses_no_other_row(tmp_path):
    rows = ['2,"word' if n == 2 else f"{n},word" for n in range(100)]
    path = save(tmp_path / "a.csv", "\n".join(["id,word", *rows]))
    with pytest.raises(ig.DataError, match="line 4: a quote opens"):
        columns(path)
    assert columns(path, max_bad_records=1)["id"] == [n for n in range(100) if n != 2]


def test_nulls_and_lists_in_cells(tmp_path):
    path = save(tmp_path / "a.csv", "a,b,tags,ids\n?,?,x| y,1|2|\n,-999,,3\n")
    specs = {
        "a": TEXT.replace(default=b"none"),
        "b": INT.replace(default=5),
        "tags": ragged("string"),
        "ids": ragged("int32"),
    }
    assert columns(path, specs, na_values={"a": "?", "b": [-999]}, list_separator="|") == {
        "a": ["none", "none"],
        "b": [5, 5],
        "tags": [["x", "y"], []],
        "ids": [[1, 2], [3]],
    }
    assert columns(path, {"a": ragged("string")}) == {"a": [["?"], []]}


def written(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows([("id", "a", "b"), *rows])
    return text.getvalue()


CELLS = st.text(',;"\r\n xé', max_size=12)


@pytest.mark.slow
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30), st.sampled_from(",;"))
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, cells, delimiter):
    rows = [(n, *pair) for n, pair in enumerate(cells)]
    text = written(rows, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    path = save(tmp_path_factory.mktemp("csv") / "a.csv", text)
    specs = {"id": INT, "a": TEXT.replace(default=b""), "b": TEXT.replace(default=b"")}
    found = columns(path, specs, "train")
    assert sorted(zip(found["id"], found["a"], found["b"], strict=True)) == rows


@pytest.mark.slow
@pytest.mark.parametrize("note", ["plain", 'two\r\nlines, "quoted"', "1,x,y\n" * 9], ids=len)
def test_a_shuffled_file_gives_its_rows_wherever_its_line_breaks_fall(note, tmp_path):
    """Quoted line breaks also fall on the edges of blocks and byte ranges here."""
    rows = [(n, note if n % 3 == 0 else "x", "y" * (n % 50)) for n in range(60_000)]
    path, specs = save(tmp_path / "a.csv", written(rows)), {"id": INT, "a": TEXT}
    stored = columns(path, specs)
    assert list(zip(stored["id"], stored["a"], strict=True)) == [row[:2] for row in rows]
    found = columns(path, specs, "train", shuffle_buffer_size=20_000)
    assert sorted(found["id"]) == stored["id"] != found["id"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
def test_rows_stay_whole_at_the_edges_of_arrows_blocks(tmp_path, monkeypatch, newline):
    monkeypatch.setattr("input_gen.formats.tables.splitting._BYTES_PARSED_TOGETHER", 1)
    rows = [(n, 'a, "b"' * (n % 3) + "x", "y" * (1 + n % 7)) for n in range(3000)]
    path = save(tmp_path / "a.csv", written(rows, lineterminator=newline))
    found = columns(path, {"id": INT, "a": TEXT, "b": TEXT})
    assert list(zip(found["id"], found["a"], found["b"], strict=True)) == rows


def test_lines_within_a_long_quoted_cell_are_never_taken_for_rows(tmp_path):
    rows = [(n, "-1,x,y\n" * 50_000 if n == 9000 else "x", "y") for n in range(20_000)]
    path = save(tmp_path / "a.csv", written(rows))
    found = columns(path, {"id": INT}, "train", quoting="double", shuffle_buffer_size=2000)
    assert sorted(found["id"]) == list(range(20_000))


@pytest.mark.slow
def test_a_process_that_has_read_a_part_of_a_file_exits(tmp_path):
    path = save(tmp_path / "a.csv", ("id,word\n" + "1,é\n" * 2_000_000).encode("cp1252"))
    code = """if 1:
        import sys, input_gen as ig
        rows = iter(ig.TableInputGenerator(sys.argv[1], encoding="cp1252").create_dataset("eval"))
        print(next(rows)["word"][0].numpy().decode() == "\\xe9")
    """
    assert run_python(code, path).stdout == "True\n"


@pytest.mark.slow
def test_a_row_past_the_limit_is_refused(tmp_path):
    path = save(tmp_path / "a.csv.gz", gzip.compress(b"id,word\n1,a\n2," + b"a" * 2**28, 1))
    with pytest.raises(ig.DataError, match="longer than 64 MiB"):
        columns(path)


@needs_shared_data
@pytest.mark.parametrize("name", ["criteo_sample.txt", "movielens_sample.txt"])
def test_real_files_equal_what_the_csv_module_reads(name):
    path = SHARED_DATA / "deepctr-samples" / name
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    found = columns(path)
    assert found.keys() == rows[0].keys()
    for key, values in found.items():
        kind = type(values[0])
        parse = str if kind is str else float
        assert values == [parse(row[key]) if row[key] else kind() for row in rows], key
        assert (kind is str) == (key[0] == "C" or key in ("title", "genres", "gender", "zip"))
