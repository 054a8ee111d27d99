import json

import pytest
from hypothesis import given

import input_gen as ig
from tests import strategies
from tests.helpers import batches, write

TABLE = """name,type,shape,isbyte,length_type,default
image,float32,"(784,)",True,fixed,
label,int64,(),False,fixed,7.0
tokens,int64,"(5,)",False,var,
"""
TABLE_SPECS = {
    "image": ig.FeatureSpec((784,), "float32", data_format="raw"),
    "label": ig.FeatureSpec((), "int64", default=7),
    "tokens": ig.FeatureSpec((None,), "int64"),
}


@given(strategies.structures)
def test_spec_files_round_trip(tmp_path, specs):
    ig.save_specs(specs, tmp_path / "specs.json")
    assert ig.load_specs(tmp_path / "specs.json") == specs


def test_every_field_survives_as_strict_json(tmp_path):
    specs = {
        "a": ig.FeatureSpec(
            (None,),
            "string",
            default=[b"\xff\0", "é"],
            pad_value="-",
            max_shape=(3,),
            truncate=True,
        ),
        "b": ig.FeatureSpec((), "float32", default=float("nan"), name="x", dataset_key="k"),
        "c": ig.FeatureSpec(
            (4, 4, 3), "uint8", fit=ig.RandomResizedCrop((0.2, 0.9)), shape_key="s", keep_shape=True
        ),
    }
    ig.save_specs(specs, tmp_path / "specs.json")
    assert (
        json.loads((tmp_path / "specs.json").read_text(), parse_constant=pytest.fail)["version"]
        == 1
    )
    assert ig.load_specs(tmp_path / "specs.json") == specs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("{}", "lacks the field"),
        ('{"format": "input-gen specs", "version": 2}', "Upgrade input-gen"),
        (
            '{"format": "input-gen specs", "version": 1, "specs": [{"shpe": []}]}',
            "Did you mean 'shape'",
        ),
    ],
    ids=range(5),
)
def test_bad_spec_files_say_why(tmp_path, text, message):
    (tmp_path / "specs.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        ig.load_specs(tmp_path / "specs.json")


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "My features\n\n" + TABLE.replace("\nlabel", "\n,,,,,\nlabel") + "\n",
        TABLE.replace("True", "TRUE")
        .replace("name,type", " Name , TYPE")
        .replace("length_type", "Length Type"),
        ";default;length_type;isbyte;shape;type;name\n0;;fixed;True;(784,);float32;image\n"
        "1;7,0;fixed;False;();int64;label\n2;NaN;var;False;(5,);int64;tokens\n",
    ],
    ids=["clean", "windows", "title", "case", "semicolons"],
)
def test_data_info_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "data_info.csv").write_bytes(text.encode())
    assert ig.load_specs(tmp_path / "data_info.csv") == TABLE_SPECS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("isbyte,", "", "'isbyte' cannot be found"),
        ("7.0", "7.5", "line 3 .*7.5"),
        ('"(784,)"', "(784,)", "line 2 .* in quotes"),
        ('"(784,)"', "__import__('os')", "must look like"),
        ("tokens", "label", "name of its own"),
    ],
)
def test_bad_tables_name_the_line(tmp_path, old, new, message):
    (tmp_path / "data_info.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(ig.SpecError, match=message):
        ig.load_specs(tmp_path / "data_info.csv")


@pytest.mark.parametrize("place", ["data_info.csv", "train/data_info.csv"])
def test_a_table_beside_or_above_the_records_is_found(tmp_path, place):
    (tmp_path / "train").mkdir()
    (tmp_path / place).write_text(TABLE + 'image_shape,int64,"(2,)",False,fixed,\n')
    write(
        tmp_path / "train/a.tfrecord", [{"image": bytes(24), "image_shape": [2, 3], "tokens": [1]}]
    )
    ((features, labels),) = batches(
        ig.FilePatternInputGenerator(tmp_path / "train", label_keys=["label"])
    )
    assert features["image"].shape == (1, 2, 3) and labels["label"] == [7]
