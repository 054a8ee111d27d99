import time

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen import FeatureSpec as Spec
from tests.helpers import ID_SPEC, SAMPLE, example, gradient, id_files, jpeg, png, write, write_ids
from tests.training import toy


def test_the_summary_and_the_inferred_specs(tmp_path):
    records = [
        example(
            {"steps": [[1.0, 2.0]]},
            n=1,
            tags=[b"a", b"b"],
            image=png(gradient(4, 6)),
            blob=bytes(8),
            maybe=[1, 2],
        ),
        example(
            {"steps": [[3.0, 4.0]] * 3}, n=4, tags=[b"a"], image=jpeg(gradient(8, 6)), blob=bytes(8)
        ),
    ]
    summary = ig.summarize(write(tmp_path / "a", records, "GZIP"))
    assert summary.specs == {
        "blob": Spec((), "string"),
        "image": Spec((None, 6, 3), "uint8", data_format="png"),
        "maybe": Spec((2,), "int64", default=0),
        "n": Spec((), "int64"),
        "steps": Spec((2,), "float32", is_sequence=True),
        "tags": Spec((None,), "string"),
    }
    facts = summary.features
    assert (summary.records, summary.compression) == (2, {"GZIP": 1})
    assert (facts["n"]["range"], facts["n"]["mean"], facts["maybe"]["missing"]) == (
        [1, 4],
        2.5,
        0.5,
    )
    assert facts["tags"]["commonest"][0] == ("a", 2) and facts["image"]["image"]["height"] == [4, 8]
    assert "cannot be known" in facts["blob"]["notes"][0]


def test_a_sample_is_spread_over_the_files(tmp_path):
    summary = ig.summarize(write_ids(tmp_path, [100] * 4), max_records=20)
    assert (summary.records, summary.records_read, summary.features["id"]["range"]) == (
        400,
        20,
        [0, 304],
    )


@pytest.mark.slow
def test_planted_faults_are_each_found(tmp_path):
    good = {"id": 1, "image": png(gradient(4, 4))}
    planted = {
        700: {**good, "id": [1, 2]},
        3: {"id": 1},
        1500: {**good, "image": good["image"][:30]},
        9: b"\xff",
    }
    write(tmp_path / "a", [planted.get(n, good) for n in range(2000)])
    write(tmp_path / "b", [good] * 4 + [{**good, "id": [3, 4]}] * 2)
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-5])
    specs = {**ID_SPEC, "image": Spec((4, 4, 3), "uint8", data_format="png")}
    report = ig.validate(ig.FilePatternInputGenerator(tmp_path, feature_spec=specs))
    found = {
        (each.kind, each.key): [
            x.removeprefix(f"{tmp_path}/").partition(":")[0] for x in each.first
        ]
        for each in report.problems
    }
    assert found == {
        ("shape", "id"): ["a, record 700", "b, record 4"],
        ("missing", "image"): ["a, record 3"],
        ("image", "image"): ["a, record 1500"],
        ("damaged", ""): ["a, record 9", "b, record 5"],
    }
    assert (report.examples, report.bad_examples) == (2006, 6)


def test_validate_reads_each_member_of_a_mixture_once_and_sees_a_stale_manifest(tmp_path):
    paths = ig.write_records({"id": np.arange(4)}, tmp_path / "a", examples_per_file=2)
    write(paths[0], [{"id": 0}])
    members = {
        "a": ig.FilePatternInputGenerator(tmp_path),
        "b": ig.ArrayInputGenerator({"id": [1, 2.5]}),
    }
    report = ig.validate(ig.MixtureInputGenerator(members, feature_spec=ID_SPEC), "train")
    assert report.examples == 5 and [each.kind for each in report.problems] == ["manifest", "range"]


def test_show_draws_the_preprocessed_images_with_their_class_names(tmp_path):
    def inverted(features, labels):
        return {"image": 255 - features["image"]}, labels

    generator = ig.FilePatternInputGenerator(
        SAMPLE / "test-*", label_keys="label", preprocess_fn=inverted
    )
    figure = ig.show(generator, "eval", 3, path=tmp_path / "a.png")
    assert [axes.get_title() for axes in figure.axes] == ["Ankle boot", "Pullover", "Trouser"]
    assert figure.axes[0].images[0].get_array()[0, 0] == 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_dataframe_has_no_padding(tmp_path):
    frame = ig.as_dataframe(id_files(tmp_path, [3], remainder="pad"), "eval", 10)
    assert frame.to_dict("list") == {"id": [0, 1, 2]}
    with pytest.raises(ig.SpecError, match="as_dataframe"):
        ig.show(id_files(tmp_path, [3]))


@pytest.mark.slow
def test_a_planted_slow_preprocess_fn_is_named():
    def slow(features, labels):
        def wait(values):
            time.sleep(0.1)
            return values

        return {
            "x": tf.ensure_shape(tf.numpy_function(wait, [features["x"]], tf.float32), [None, 3])
        }, labels

    found = ig.profile(toy.data(preprocess_fn=slow), model=toy.Line(), seconds=0.3)
    assert (found.slowest_stage, found.is_input_bound) == ("preprocess", True)
    assert "preprocess_fn" in found.advice


@pytest.mark.slow
def test_a_python_generator_can_use_about_one_core():
    def examples():
        return ({"x": sum(range(20_000))} for _ in range(64))

    found = ig.profile(ig.GeneratorInputGenerator(examples, shuffle=False), seconds=0.5)
    assert 1 <= found.usable_cores < 2
