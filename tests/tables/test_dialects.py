"""Text files as other programs write them."""

import pandas as pd
import pytest

import input_gen as ig
from tests.tables.tables import FLOAT, INT, TEXT, columns, ragged, save


@pytest.fixture
def read(tmp_path):
    def reading(text, specs=None, name="a.csv", **options):
        return columns(save(tmp_path / name, text), specs, **options)

    return reading


def test_a_header_wins_over_the_order_of_column_names(read):
    names = {"column_names": ["a", "b", "y"]}
    wanted = {"a": [1, 4], "b": [2, 5], "y": [0, 1]}
    assert read("1,2,0\n4,5,1\n", **names) == read("b,a,y\n2,1,0\n5,4,1\n", **names) == wanted
    found = read("B,a\n2,1\n", {"a": INT, "b": INT}, mode="predict", label_keys="y", **names)
    assert found == {"a": [1], "b": [2]}


def test_quotes_that_only_happen_to_pair_up_join_no_rows(read):
    texts = ["fine", '"great', "plain", 'bad 5"']
    tsv = "text\ty\n" + "".join(f"{text}\t{n}\n" for n, text in enumerate(texts))
    with pytest.raises(ig.DataError, match="quoting"):
        read(tsv, name="a.tsv")
    assert read(tsv, name="a.tsv", quoting="none") == {"text": texts, "y": [0, 1, 2, 3]}
    assert read(tsv, name="a.tsv", quoting="double")["y"] == [0, 3]


def test_such_quotes_far_down_a_file_are_found_too(read):
    tsv = "text\ty\n" + "fine\t0\n" * 200_000 + '"great\t1\nplain\t2\nbad 5"\t3\n'
    with pytest.raises(ig.DataError, match="quoting"):
        read(tsv, {"y": INT}, name="a.tsv")


@pytest.mark.parametrize("options", [{}, {"quoting": "backslash"}])
def test_quotes_as_spark_writes_them(read, options):
    text = 'id,name\n1,"a 27\\" screen"\n2,"b, \\"c\\""\n'
    assert read(text, **options) == {"id": [1, 2], "name": ['a 27" screen', 'b, "c"']}


def test_a_backslash_before_a_closing_quote_stays(read):
    assert read('id,path\n1,"C:\\a,b\\"\n2,d\n')["path"] == ["C:\\a,b\\", "d"]


def test_the_delimiter_is_the_one_that_every_line_has(read):
    text = "ham\thello\n" * 60 + "spam\tone, two\n" * 70
    found = read(text, name="sms.txt", column_names=["kind", "text"])
    assert found["text"] == ["hello"] * 60 + ["one, two"] * 70


@pytest.mark.parametrize(
    ("text", "options", "wanted"),
    [
        ("id,2024,2025\n1,5,6\n", {}, {"id": [1], "2024": [5], "2025": [6]}),
        ("a,b\nx,y,\nz,w,\n", {}, {"a": ["x", "z"], "b": ["y", "w"]}),
        ("a,b,\nx,y,\nz,w,\n", {}, {"a": ["x", "z"], "b": ["y", "w"]}),
        (
            "1::F::10\n2::M: x::7\n",
            {"delimiter": "::", "column_names": ["id", "sex", "age"]},
            {"id": [1, 2], "sex": ["F", "M: x"], "age": [10, 7]},
        ),
        (
            "  1.5   20\n 10.25   3\n",
            {"delimiter": " ", "column_names": ["a", "b"]},
            {"a": [1.5, 10.25], "b": [20, 3]},
        ),
        ('{"a": 1}\r{"a": 2}\r', {"name": "a.jsonl"}, {"a": [1, 2]}),
    ],
)
def test_headers_delimiters_and_line_ends(read, text, options, wanted):
    assert read(text, **options) == wanted


def test_a_point_is_no_decimal_mark_where_another_column_has_a_decimal_comma(read):
    text = "a\tb\n1.234,5\t1.200\n2,5\t3.400\n"
    for specs in (None, {"a": FLOAT, "b": FLOAT}):
        with pytest.raises(ig.DataError, match="'1.200', whose mark may part either thousands"):
            read(text, specs, name="a.tsv")


def test_lists_as_pandas_writes_them(read):
    lists = {"x": [[0.5, 1.5], [], [2.0]], "w": [["a, b", "it's"], ["c"], []]}
    text = pd.DataFrame(lists).to_csv(index=False)
    assert read(text, {"x": ragged("float64"), "w": ragged("string")}) == lists
    assert read('x\n"[0.5, 1.5]"\n[1. 2.]\n', {"x": ig.FeatureSpec((2,), "float32")}) == {
        "x": [[0.5, 1.5], [1, 2]]
    }


@pytest.mark.parametrize("others", [0, 5000])
def test_json_that_is_not_utf_8_is_an_error(read, others):
    text = b'{"a": "x"}\n' * others + b'{"a": "m\xe4rz"}\n'
    for specs in (None, {"a": TEXT}):
        with pytest.raises(ig.DataError, match="encoding"):
            read(text, specs, name="a.jsonl")
    assert read(text, name="a.jsonl", encoding="latin-1")["a"][-1] == "märz"


def test_a_row_of_totals_is_no_example(read):
    with pytest.raises(ig.DataError, match="ends in 'Total,,3', which seems to be a row of totals"):
        read("id,name,n\n1,a,1\n2,b,2\nTotal,,3\n,,\n", {"n": INT})
    assert read("firm,n\nShell,1\nTotal,2\n")["n"] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "firm;n\na;1,5\nb;2,25\nSumme;3,75\n",
        "firm,n\na,1\nb,2\nTotal,3\n",
        "n,m\n1,5\n2,6\nTotal,\n",
    ],
)
def test_a_row_of_totals_is_known_by_its_sums_or_by_its_place_among_numbers(read, text):
    with pytest.raises(ig.DataError, match="seems to be a row of totals"):
        read(text)


def test_the_word_sum_is_an_example_where_the_numbers_do_not_add_up(read):
    found = read("word,count,note\nthe,9,x\ncat,4,\nsum,3,\n")
    assert found["word"] == ["the", "cat", "sum"] and found["count"] == [9, 4, 3]


@pytest.mark.parametrize(
    "text",
    [
        'tags,n\n"1,2",0\n3,0\n"1,10",0\n"1,1",0\n',
        'tags,n\n"1,2",0\n3,0\n"4,5",0\n"6,7",0\n',
        "tags;n\n1,2;0\n3;0\n1,10;0\n1,1;0\n",
    ],
)
def test_tags_are_not_taken_for_decimals(read, text):
    with pytest.raises(ig.DataError, match=r"holds '1,2', .*items of a list. Set dtypes="):
        read(text)
    assert read(text, dtypes={"tags": "string"})["tags"][:2] == ["1,2", "3"]
    assert read(text, dtypes={"tags": "float64"})["tags"][:2] == [1.2, 3]


@pytest.mark.parametrize(
    "names", [("sales.ca", "sales.md", "sales.ny"), ("a.csv", "b.py", "c.csv")]
)
def test_a_file_that_is_like_the_others_is_read_whatever_its_ending(tmp_path, names):
    for number, name in enumerate(names):
        save(tmp_path / name, f"id,x\n{number},0\n")
    (tmp_path / "notes.md").write_text("# Sales\n")
    assert columns(f"{tmp_path}/*.*", format="csv")["id"] == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
@pytest.mark.parametrize("dtypes", [None, {"t": "datetime"}])
def test_a_time_with_nanoseconds_is_a_time(tmp_path, name, dtypes):
    table = pd.DataFrame({"t": pd.to_datetime([1_700_000_000_000_001_999, -1])})
    (table.to_csv if "csv" in name else table.to_parquet)(tmp_path / name, index=False)
    assert columns(tmp_path / name, dtypes=dtypes)["t"] == [1_700_000_000_000_001, -1]
