import datetime
import io
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import input_gen as ig
import input_gen_models as models
from examples.arrow_transform import AgeGroup


class By(ig.Transform):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def apply(self, rows):
        return self.function(rows)


def twice_or_never(rows):
    """It makes a new batch, with as many rows as it gets if those come in pairs."""
    ids = rows["id"].to_numpy()
    odd = ids[ids % 2 == 1]
    return pa.record_batch({"id": np.stack([odd, -odd], axis=1).ravel()})


def table(folder, count=60, **options):
    pd.DataFrame({"id": range(count)}).to_csv(folder / "a.csv", index=False)
    return ig.TableInputGenerator(folder / "a.csv", **options)


def column(generator, key="id", mode="eval", steps=None, **options):
    batches = itertools.islice(generator.batches(mode, **options), steps)
    return [row for batch in batches for row in batch[key].tolist()]


@pytest.mark.parametrize("kind", ["table", "records", "arrays", "code"])
def test_it_may_drop_and_multiply_rows_and_keeps_the_promises(tmp_path, kind):
    examples = [{"id": n} for n in range(60)]
    ig.write_records(examples, tmp_path / "r" / "r")
    make = {
        "table": lambda **x: table(tmp_path, **x),
        "records": lambda **x: ig.FilePatternInputGenerator(tmp_path / "r", **x),
        "arrays": lambda **x: ig.ArrayInputGenerator({"id": np.arange(60)}, **x),
        "code": lambda **x: ig.GeneratorInputGenerator(lambda: iter(examples), **x),
    }[kind]
    wanted = [x for n in range(1, 60, 2) for x in (n, -n)]
    assert column(make(transforms=[By(twice_or_never)])) == wanted
    ig.testing.check_generator(lambda: make(transforms=[By(twice_or_never)]))


def test_a_large_sorted_table_is_mixed_sharded_and_resumed(tmp_path):
    generator = table(
        tmp_path,
        300_000,
        transforms=[By(twice_or_never)],
        batch_size=1024,
        shuffle_buffer_size=20_000,
    )
    whole = column(generator, mode="train", steps=60)
    assert len(set(np.abs(whole[:1024]) // 15_000)) == 20
    assert column(generator, mode="train", steps=5, start_step=55) == whole[55 * 1024 :]
    generator.batch_size = 512
    shards = [column(generator, mode="train", steps=1, shard=(n, 2), start_step=40) for n in (0, 1)]
    assert sorted(shards[0] + shards[1]) == sorted(whole[40 * 1024 : 41 * 1024])


def test_it_sees_paths_labels_nulls_and_times(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"user": {"age": 3}, "day": "2020-01-02", "text": "Ab", "ids": [1], "y": 1}\n'
        '{"user": {"age": null}, "day": "2020-01-03", "text": null, "ids": [], "y": 0}\n'
    )
    seen = []

    def look(rows):
        seen.append(rows.to_pydict())
        rows = rows.append_column("more/lower", pc.utf8_lower(rows["text"]))
        return rows.append_column("older", pc.add(rows["user/age"], 1))

    generator = ig.TableInputGenerator(tmp_path, label_keys="y", transforms=[By(look)])
    ((features, labels),) = generator.batches("eval")
    assert seen[-1] == {
        "user/age": [3, None],
        "day": [datetime.date(2020, 1, 2), datetime.date(2020, 1, 3)],
        "text": ["Ab", None],
        "ids": [[1], []],
        "y": [1, 0],
    }
    assert features["more"]["lower"].tolist() == [b"ab", b""] and labels.tolist() == [1, 0]
    assert features["older"].tolist() == [4, 0] and features["day"].tolist() == [18263, 18264]
    list(generator.batches("predict"))
    assert "y" not in seen[-1]


@given(st.data())
def test_one_that_changes_nothing_changes_nothing(data):
    shape = data.draw(st.sampled_from([(), (2, 3), (None,), (None, 2), (2, None), (None, None)]))
    dtype = data.draw(st.sampled_from(["string", "uint8", "bool", "bfloat16", "half"]))
    layout = data.draw(st.sampled_from(["dense", "ragged"])) if None in shape else "dense"
    is_sequence = data.draw(st.booleans())
    spec = ig.FeatureSpec(shape, dtype, layout=layout, is_sequence=is_sequence)

    def value():
        least = shape.count(None) - 1  # An empty list does not tell the sizes within it.
        sizes = [size or data.draw(st.integers(least, 2)) for size in shape]
        bits = np.random.default_rng(sum(sizes)).integers(0, 2, sizes)
        return bits.astype(str) if dtype == "string" else bits

    rows = [[value() for _ in range(n)] if is_sequence else value() for n in range(3)]
    found, wanted = (
        ig.GeneratorInputGenerator(
            lambda: ({"x": x} for x in rows), feature_spec={"x": spec}, transforms=own
        )
        for own in ([By(lambda rows: rows)], [])
    )
    np.testing.assert_equal(list(found.batches("eval")), list(wanted.batches("eval")))


def test_images_stay_encoded_and_are_cropped_after_the_shuffle(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "png")
    spec = ig.FeatureSpec((8, 8, 3), "uint8", data_format="png", fit=ig.RandomResizedCrop())
    seen = set()

    def doubled(rows):
        seen.update(rows["image"].to_pylist())
        return rows.take(np.arange(len(rows)).repeat(2))

    def generator(*transforms):
        images = {"image": [file.getvalue()] * 4}
        return ig.ArrayInputGenerator(
            images, feature_spec={"image": spec}, transforms=transforms, batch_size=16
        )

    crops = next(generator(By(doubled)).batches("train"))["image"]
    assert seen == {file.getvalue()} and len(np.unique(crops, axis=0)) == 16
    assert column(generator(By(doubled)), "image") == column(generator(), "image") * 2


def test_it_stands_among_other_transforms_with_a_cache_and_pack(tmp_path):
    def as_lists(rows):
        return pa.record_batch({"tokens": [[n] * 2 for n in rows["id"].to_pylist()]})

    steps = [
        ig.Map(lambda x, y: ({"id": x["id"] + 1}, y)),
        By(twice_or_never),
        ig.Filter(lambda x, y: x["id"] > 0),
        By(as_lists),
    ]
    generator = table(tmp_path, 6, transforms=steps, batching=ig.Pack(6), cache=True)
    assert column(generator, "tokens") == [[1, 1, 3, 3, 5, 5]]


def test_each_result_has_a_seed_of_its_own(tmp_path):
    noisy = ig.PyMap(lambda x, y, rng: ({"noise": rng.random()}, y))
    assert len(set(column(table(tmp_path, transforms=[By(twice_or_never), noisy]), "noise"))) == 60


def test_a_later_join_sees_its_nulls(tmp_path):
    side = ig.ArrayInputGenerator(
        {"id": np.arange(3), "price": np.arange(3) + 10},
        feature_spec={
            "id": ig.FeatureSpec((), "int64"),
            "price": ig.FeatureSpec((), "int64", default=-1),
        },
    )
    nulled = By(
        lambda rows: pa.record_batch({"id": pc.if_else(pc.equal(rows["id"], 1), None, rows["id"])})
    )
    steps = [nulled, ig.Join(side, "id", missing="default")]
    assert column(table(tmp_path, 3, transforms=steps), "price") == [10, -1, 12]


def test_one_to_one_resumes_without_a_pass_and_is_checked(tmp_path):
    counts = []
    transform = By(lambda rows: counts.append(len(rows)) or rows)
    transform.one_to_one = True
    assert table(tmp_path, 50_000, transforms=[transform]).num_examples("eval") == 50_000
    assert sum(counts) < 1000
    transform.function = lambda rows: rows[:0]
    with pytest.raises(ig.DataError, match="is one_to_one, but makes 0 rows of 1"):
        column(table(tmp_path, transforms=[transform]))


def late(change):
    return lambda rows: change(rows) if 400 in rows["id"].to_pylist() else rows


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (late(lambda rows: 1 / 0), ig.DataError, "a.csv, line 402.*By.. raises ZeroDivisionError"),
        (late(lambda rows: rows.rename_columns(["other"])), ig.DataError, "at first it gave 'id'"),
        (
            late(lambda x: pa.record_batch({"id": pc.divide(x["id"], 3.0)})),
            ig.DataError,
            "line 402.*133.3",
        ),
        (lambda rows: rows["absent"], ig.DataError, "In eval mode it gets 'id'"),
        (lambda rows: rows.to_pydict(), TypeError, "must return an Arrow record batch"),
        (lambda rows: rows[:0], ig.DataError, "leaves nothing"),
        (
            lambda rows: pa.record_batch({"x": pa.nulls(len(rows))}),
            ig.SpecError,
            "'x' has the type null",
        ),
    ],
)
def test_mistakes_are_explained(tmp_path, function, error, message):
    with pytest.raises(error, match=message):
        column(table(tmp_path, 500, transforms=[By(function)]))


def test_modes_say_where_it_applies(tmp_path):
    generator = table(tmp_path, 4, transforms=[By(twice_or_never, modes="train")], num_epochs=1)
    assert column(generator) == [0, 1, 2, 3]
    assert sorted(column(generator, mode="train")) == [-3, -1, 1, 3]


@pytest.mark.slow
def test_it_trains_is_sliced_predicts_and_exports(tmp_path, caplog):
    ages = pd.array([None if n % 5 == 0 else n % 70 for n in range(400)], "Int64")
    frame = pd.DataFrame(
        {"name": [f"p{n}" for n in range(400)], "age": ages, "city": ["a", "b"] * 200}
    )
    frame["buys"] = (frame["age"].fillna(0) >= 30).astype(int)
    frame.to_csv(tmp_path / "people.csv", index=False)
    data = ig.TableInputGenerator(
        tmp_path / "people.csv", label_keys="buys", exclude=["name"], transforms=[AgeGroup()]
    )
    model, run = models.TableModel(), {"model_dir": tmp_path / "run"}
    metrics = ig.train_eval(model, data, data, max_steps=150, slice_by=["city"], **run)["eval"]
    assert metrics["examples"] == 320 and metrics["auc/city=a"] > 0.95
    predictions = list(ig.predict(model, data, passthrough=["name"], **run))
    assert [each["name"] for each in predictions] == [b"p%d" % n for n in range(400) if n % 5]
    assert "AgeGroup() dropped" in caplog.text
    export = ig.export(model, data, export_dir=tmp_path / "export", **run)
    assert "as they are after AgeGroup()" in caplog.text
    request = {"age": np.int64([1]), "age_group": np.int64([0]), "city": ["b"]}
    request = {key: tf.constant(values) for key, values in request.items()}
    served = tf.saved_model.load(export).signatures["tensors"](**request)
    np.testing.assert_allclose(served["logistic"], [predictions[0]["logistic"]], rtol=1e-5)
