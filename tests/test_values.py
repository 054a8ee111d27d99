"""Values keep their meaning on every way in, or are refused for the true reason."""

import decimal
import io
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import input_gen as ig
from input_gen.formats.records.tfrecord import counts
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    assert_same,
    batches,
    example,
    gradient,
    id_files,
    ids,
    jpeg,
    png,
    read,
    reading,
    write,
)

pytestmark = pytest.mark.by_version

Spec = ig.FeatureSpec


def through_records(rows, folder, specs):
    ig.write_records(rows, folder / "a", specs=specs)
    return ig.FilePatternInputGenerator(folder)


WAYS = {
    "list": lambda x, _, s: ig.ArrayInputGenerator({"x": x}, feature_spec=s),
    "pandas": lambda x, _, s: ig.ArrayInputGenerator(
        {"x": pd.Series(x, dtype=object)}, feature_spec=s
    ),
    "generator": lambda x, _, s: ig.GeneratorInputGenerator(
        lambda: ({"x": n} for n in x), feature_spec=s
    ),
    "batches": lambda x, _, s: ig.GeneratorInputGenerator(
        lambda: [{"x": x}], batched=True, feature_spec=s
    ),
    "records": lambda x, at, s: through_records({"x": x}, at, s),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("values", "spec"),
    [
        ([2**63 + 1, 5], Spec((), "uint64")),
        ([2**63 + 1, 5], None),
        ([[2**63 + 1, 5], [3, 4]], Spec((None,), "uint64")),
        ([np.uint64(2**53 + 1), np.int64(-5)], Spec((), "int64")),
        ([2**53 + 1, 5.0], Spec((), "int64")),
    ],
)
def test_no_integer_loses_a_digit(tmp_path, way, values, spec):
    (batch,) = batches(WAYS[way](values, tmp_path, spec and {"x": spec}))
    assert batch["x"].tolist() == [x if isinstance(x, list) else int(x) for x in values]


def test_defaults_keep_their_digits_and_what_fits_no_dtype_is_refused(tmp_path):
    assert Spec((2,), "uint64", default=[2**63 + 1, 5]).default == (2**63 + 1, 5)
    path = tmp_path / "data_info.csv"
    path.write_text(
        f"name,type,shape,isbyte,length_type,default\nx,int64,(),False,fixed,{2**53 + 1}.0"
    )
    assert ig.load_specs(path)["x"].default == 2**53 + 1
    with pytest.raises(ig.SpecError, match="neither int64 nor uint64"):
        batches(ig.ArrayInputGenerator({"x": [[2**63 + 1, -5]]}))


def test_specs_come_from_later_examples_where_the_first_has_an_empty_list(tmp_path):
    rows = [{"x": [], "words": []}, {"x": [], "words": ["a"]}, {"x": [16777217], "words": []}]
    wanted = {
        "x": np.array([[0], [0], [16777217]]),
        "words": np.array([[b""], [b"a"], [b""]], object),
    }
    assert_same(batches(ig.GeneratorInputGenerator(lambda: rows)), [wanted])
    assert_same(batches(through_records(iter(rows), tmp_path, None)), [wanted])
    with pytest.raises(ig.SpecError, match="'x' is an empty list.*Set feature_spec"):
        batches(ig.GeneratorInputGenerator(lambda: rows[:2]))


def test_a_column_that_the_first_example_lacks_never_vanishes_silently(caplog):
    with pytest.raises(ig.SpecError, match="'x' is None in the first example.*Set feature_spec"):
        ids(ig.GeneratorInputGenerator(lambda: [{"id": 1, "x": None}, {"id": 2, "x": 3}]))
    assert ids(ig.GeneratorInputGenerator(lambda: [{"id": 1, "x": None}])) == [1]
    assert "only None under 'x'" in caplog.text


@pytest.mark.parametrize("examples_before", [0, 30])
def test_records_of_another_protocol_buffer_are_named(tmp_path, examples_before):
    other = tf.compat.v1.GraphDef(versions={"producer": 7}).SerializeToString()
    path = write(tmp_path / "a", [*[{"id": 1}] * examples_before, other, other])
    with pytest.raises(DATA_ERRORS, match=f"record {examples_before}: .*another protocol buffer"):
        ids(reading(path, feature_spec={"id": Spec((), "int64", default=0)}))
    if not examples_before:
        with pytest.raises(ig.DataError, match="another protocol buffer"):
            ig.summarize(path)
    empty = [b"", tf.train.Example(features={}).SerializeToString()]
    assert read(tmp_path, empty, {"id": Spec((), "int64", default=4)})["id"].tolist() == [4, 4]


@pytest.mark.parametrize("is_sequence", [False, True])
def test_a_key_within_a_nested_example_is_not_the_records_own(tmp_path, is_sequence):
    nested = example({"tokens": []}, tokens=np.zeros(0, int))
    records = [nested, example(inner=nested)]
    spec = Spec(() if is_sequence else (None,), "int64", is_sequence=is_sequence)
    with pytest.raises(DATA_ERRORS, match="record 21: feature 'tokens' is missing"):
        read(tmp_path, [nested] * 20 + records, {"tokens": spec})
    if not is_sequence:
        found = read(
            tmp_path, [*records, nested + example(more=1)], {"tokens": spec.replace(default=[9])}
        )
        assert found["tokens"].tolist() == [[0], [9], [0]]


def saved(image, kind, **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("float32", 1)])
def test_a_png_of_few_bits_has_the_alpha_that_pillow_gives(tmp_path, dtype, top):
    picture = Image.fromarray(gradient(8, 8))
    images = [
        saved(picture.convert("1"), "PNG"),
        *(saved(picture.quantize(2**bits), "PNG", bits=bits) for bits in (1, 2, 4)),
        saved(picture.quantize(16), "PNG", bits=4, transparency=3),
    ]
    spec = Spec((8, 8, 4), dtype, data_format="png")
    found = read(tmp_path, [{"x": each} for each in images], {"x": spec})["x"]
    wanted = np.stack([Image.open(io.BytesIO(each)).convert("RGBA") for each in images])
    np.testing.assert_allclose(found / top, wanted / 255, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("progressive", [False, True])
def test_validate_finds_a_jpeg_whose_scan_stops_early(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    whole = saved(Image.fromarray(noise), "JPEG", progressive=progressive)
    images = [whole, whole[: len(whole) * 2 // 3] + b"\xff\xd9", whole + b"more\xff\xd9"]
    specs = {"x": Spec((64, 64, 3), "uint8", data_format="jpeg")}
    for generator, place in [
        (
            reading(write(tmp_path / "a", [{"x": x} for x in images]), feature_spec=specs),
            "record 1",
        ),
        (ig.ArrayInputGenerator({"x": images}, feature_spec=specs), "row 1"),
        (
            ig.GeneratorInputGenerator(lambda: ({"x": x} for x in images), feature_spec=specs),
            "example 1",
        ),
    ]:
        (problem,) = ig.validate(generator).problems
        assert (
            problem.count == 1 and f"{place}: feature 'x' is a JPEG that is cut" in problem.first[0]
        )


def test_inspect_counts_exif_orientations_which_decoding_ignores(tmp_path, cli):
    def turned(orientation):
        (exif := Image.Exif())[0x0112] = orientation
        return saved(Image.fromarray(gradient(8, 16)), "JPEG", exif=exif)

    damaged = turned(6).replace(b"Exif\0\0MM", b"Exif\0\0xx")
    records = [{"x": x} for x in (turned(6), turned(1), turned(3), jpeg(gradient(8, 16)), damaged)]
    assert read(tmp_path, records, {"x": Spec((8, 16, 3), "uint8", data_format="jpeg")})["x"].size
    assert "2 of its images have an EXIF orientation" in cli("inspect", tmp_path / "records").out


@pytest.mark.slow
def test_inspect_and_validate_count_nan_and_infinity(tmp_path, cli):
    values = np.ones((40, 2), np.float32)
    values[5, 0], values[9], values[30, 1] = np.nan, np.inf, -np.inf
    ig.write_records({"list": values, "raw": values[..., None]}, tmp_path / "a")
    features = json.loads(cli("inspect", "a-*", "--json").out)["features"]
    assert [features[key]["not_finite"] for key in ("list", "raw")] == [4, 4]
    assert "3 x not finite in 'raw'" in cli("validate", "a-*", status=1).out

    rows = [{"x": row} if n != 7 else {} for n, row in enumerate(values)]
    specs = {"x": Spec((2,), "float32")}
    for generator in (
        reading(write(tmp_path / "b", rows), feature_spec=specs),
        ig.GeneratorInputGenerator(lambda: rows),
        ig.ArrayInputGenerator({"x": [row.get("x") for row in rows]}),
    ):
        report = ig.validate(generator)
        assert report.bad_examples == 4 and report.problems[0].count == 3
        assert " 5: feature 'x' holds NaN or infinity" in report.problems[0].first[0]
    meant = {"x": Spec((2,), "float32", default=np.nan)}
    assert not ig.validate(reading(tmp_path / "b", feature_spec=meant)).problems


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("stored", "wanted"), [(1, 3), (1, 4), (3, 4)])
def test_pixel_arrays_widen_as_their_pngs_do(tmp_path, dtype, stored, wanted):
    pixels = gradient(6, 5, stored)
    specs = {"x": Spec((6, 5, wanted), dtype, data_format="png")}
    decoded = read(tmp_path, [{"x": png(pixels)}], specs)["x"]
    for way, given in [("list", pixels.squeeze()), ("generator", pixels), ("records", pixels)]:
        (batch,) = batches(WAYS[way]([given], tmp_path / "written", specs))
        np.testing.assert_allclose(batch["x"], decoded, rtol=1e-6)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            pd.DataFrame({"t": pd.date_range("2020", periods=2, tz="UTC")}),
            "'t' holds Timestamp values",
        ),
        (pd.DataFrame({"t": [decimal.Decimal("1.5"), None]}), "'t' holds Decimal values.*astype"),
        (pd.DataFrame([[1, 2]], columns=["t", "t"]), "repeats the column name 't'"),
    ],
)
@pytest.mark.parametrize("specs", [None, {"t": Spec((), "float32")}])
def test_a_dataframe_is_refused_for_the_true_reason(frame, message, specs):
    with pytest.raises((ig.SpecError, ig.DataError), match=message):
        batches(ig.ArrayInputGenerator(frame, feature_spec=specs))


def test_a_label_key_without_a_spec_is_named(tmp_path):
    path = write(tmp_path / "a", [{"id": 1, "y": 2}])
    with pytest.raises(ig.SpecError, match="label_keys is 'y', but feature_spec has no such key"):
        ids(reading(path, label_keys="y"))


@pytest.mark.slow
def test_a_flipped_bit_in_any_file_of_a_disk_cache_is_not_served(tmp_path):
    pattern = id_files(tmp_path, [50]).file_patterns
    assert ids(reading(pattern, cache=tmp_path / "c")) == list(range(50))
    for path in sorted((tmp_path / "c").glob("*/*")):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        assert ids(reading(pattern, cache=tmp_path / "c")) == list(range(50))
        assert path.read_bytes() != data


def test_a_flipped_bit_in_saved_counts_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    path = write(tmp_path / "a", [{"id": 1, "filler": bytes(2**20)}] * 4)
    assert ig.FilePatternInputGenerator(path, feature_spec=ID_SPEC).num_examples("eval") == 4
    (saved_counts,) = tmp_path.glob("user/input-gen/counts/*")
    before, after = (b"\n" + n.to_bytes(8, "little") for n in (4, 5))  # NumPy's header ends so.
    assert before in saved_counts.read_bytes()
    saved_counts.write_bytes(saved_counts.read_bytes().replace(before, after))
    monkeypatch.setattr(counts, "_remembered", {})  # As in a new process.
    assert ig.FilePatternInputGenerator(path, feature_spec=ID_SPEC).num_examples("eval") == 4
