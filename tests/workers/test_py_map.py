import collections
import random
import sys

import gin
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen.order.packs import pieces_of
from input_gen.tf.graphs import iterate
from input_gen_models import ConvClassifier
from tests.helpers import DATA_ERRORS, assert_same, batches, gradient, id_files, ids, jpeg, write
from tests.training import toy


def noisy(features, labels, rng):
    noise = [random.random(), np.random.rand(), rng.random()]
    return {"id": features["id"], "noise": noise}, labels


def numbers(count, *transforms, **options):
    return ig.ArrayInputGenerator({"id": np.arange(count)}, transforms=transforms, **options)


def noise_by_id(generator, **options):
    found = collections.defaultdict(list)
    for batch in batches(generator, "train", **options):
        for number, noise in zip(batch["id"], batch["noise"].tolist(), strict=True):
            found[number].append(noise)
    return found


def test_it_gets_numpy_values_without_padding_and_its_results_are_batched():
    def describe(features, labels, mode):
        assert type(features["text"]) is bytes and type(labels) is np.int64
        features["tokens"] += 1  # In place, which must not reach the user's arrays.
        words = features["text"].decode().split()
        return {"words": words, "tokens": features["tokens"], "mode": mode}, labels / 2

    data = {"text": ["a b", "c"], "tokens": [[1], [2, 3]]}
    generator = ig.ArrayInputGenerator(data, [1, 2], transforms=[ig.PyMap(describe)])
    ((features, labels),) = batches(generator)
    assert features["words"].tolist() == [[b"a", b"b"], [b"c", b""]]
    assert features["tokens"].tolist() == [[2, 0], [3, 4]] and data["tokens"] == [[1], [2, 3]]
    assert features["mode"].tolist() == [b"eval"] * 2 and labels.tolist() == [0.5, 1]


@pytest.mark.by_version
def test_random_numbers_follow_from_the_epoch_and_the_example_alone():
    def make(**options):
        return numbers(40, ig.PyMap(noisy), num_epochs=2, **options)

    random.seed(1), np.random.seed(1)
    wanted = noise_by_id(make(workers=0, batch_size=8))
    assert len({x for own in wanted.values() for noise in own for x in noise}) == 40 * 2 * 3
    for options in ({"workers": 2, "batch_size": 7}, {"shuffle": False}, {"cache": True}):
        assert noise_by_id(make(**options)) == wanted
    assert noise_by_id(make(seed=1)) != wanted
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()


@pytest.mark.slow
@pytest.mark.parametrize("cache", [False, True])
def test_it_keeps_the_promises_among_other_transforms(tmp_path, cache):
    steps = [
        ig.Split("id", 0, 0.9),
        ig.PyMap(lambda x, y: {"id": x["id"], "copies": [x["id"]] * (1 + x["id"] % 2)}),
        ig.FlatMap(lambda x, y: {"id": x["copies"] * 2 + tf.range(tf.size(x["copies"], tf.int64))}),
        ig.Map(lambda x, y: {"id": x["id"] + 1}),
        ig.PyMap(noisy),
        ig.Map(lambda x, y: {"id": x["id"], "noise": -x["noise"]}),
    ]
    generator = id_files(tmp_path, [9, 14], transforms=steps, cache=cache)
    kept = ids(id_files(tmp_path, [9, 14], transforms=steps[:1]))
    assert ids(generator) == [2 * n + copy + 1 for n in kept for copy in range(1 + n % 2)]
    ig.testing.check_generator(lambda: generator)


@pytest.mark.slow
def test_a_filter_on_random_results_is_replayed_and_a_cache_is_refused(caplog):
    steps = ig.PyMap(noisy), ig.Filter(lambda x, y: x["noise"][:, 1] < 0.5)
    generator = numbers(30, *steps, batch_size=4, num_epochs=3)
    whole = batches(generator, "train")
    assert all((batch["noise"][:, 1] < 0.5).all() for batch in whole)
    assert_same(batches(generator, "train", start_step=7), whole[7:])
    assert "replayed from its beginning" in caplog.text
    with pytest.raises(ValueError, match="cache would freeze random transforms"):
        batches(numbers(30, *steps, cache=True), "train", 1)


def test_images_are_decoded_before_it_and_may_come_back_from_pillow(tmp_path):
    def flipped(features, labels):
        import PIL.Image

        image = PIL.Image.fromarray(features["image"])
        return {"image": image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)}

    path = write(
        tmp_path / "a", [{"image": jpeg(gradient(8, 8))}] * 40 + [{"image": jpeg(gradient(8, 6))}]
    )
    spec = {"image": ig.FeatureSpec((None, None, 3), "uint8", data_format="jpeg")}
    plain, turned = (
        batches(ig.FilePatternInputGenerator(path, feature_spec=spec, transforms=x, batch_size=40))
        for x in ([], [ig.PyMap(flipped)])
    )
    assert_same(turned, [{"image": each["image"][:, :, ::-1]} for each in plain])


@pytest.mark.parametrize("workers", [None, 0, 2])
def test_an_error_names_its_example_and_the_users_line(tmp_path, workers):
    def inverse(features, labels):
        return {"id": 1 // int(features["id"] - 70)}

    generator = id_files(tmp_path, [60, 60], transforms=[ig.PyMap(inverse)], workers=workers)
    with pytest.raises(ig.DataError, match=r"record 10: PyMap\(inverse\) raises ZeroDiv") as error:
        list(iterate(lambda: generator.create_dataset("eval")))
    assert 'return {"id": 1 // int(features["id"] - 70)}' in str(error.value)
    assert "input_gen/workers" not in str(error.value)


def test_results_unlike_the_first_are_refused_unless_a_spec_allows_them():
    def late(features, labels):
        return {"list": [1] * (1 + (features["id"] == 99))}

    with pytest.raises(DATA_ERRORS, match=r"row 99: feature 'list' .* give PyMap a feature_spec"):
        batches(numbers(100, ig.PyMap(late)))
    stated = ig.PyMap(late, feature_spec={"list": ig.FeatureSpec((None,), "int32")})
    assert batches(numbers(100, stated))[-1]["list"].tolist() == [[1, 0]] * 3 + [[1, 1]]
    with pytest.raises(DATA_ERRORS, match=r"row 99: .* gives 'new', which its first results lack"):
        batches(numbers(100, ig.PyMap(lambda x, y: x | ({"new": 1} if x["id"] == 99 else {}))))
    with pytest.raises(ig.SpecError, match=r"must return \(features, labels\)"):
        batches(numbers(5, ig.PyMap(lambda x, y: None)))


@gin.configurable
def offset(amount=0):
    return amount


@gin.register
def shifted(features, labels, factor=1):
    return {"id": features["id"] * factor + offset(), "has_tensorflow": "tensorflow" in sys.modules}


def test_gins_bindings_reach_a_worker_and_tensorflow_does_not():
    gin.parse_config("""
        InputGenerator.transforms = [@PyMap()]
        InputGenerator.workers = 1
        PyMap.fn = @big/shifted
        big/shifted.factor = 10
        offset.amount = 3
    """)
    (batch,) = batches(ig.ArrayInputGenerator({"id": np.arange(3)}))
    assert batch["id"].tolist() == [3, 13, 23] and not batch["has_tensorflow"].any()


@pytest.mark.slow
@pytest.mark.by_version
def test_a_model_trains_predicts_and_exports_after_it(tmp_path, caplog):
    def parse(features, labels):
        return {"x": np.array(features["text"].split(), np.float64)}, labels

    texts = [" ".join(map(repr, point)) for point in toy.POINTS.tolist()]
    columns = {"text": texts, "label": toy.TARGETS, "number": np.arange(len(texts))}
    data, model = ig.ArrayInputGenerator(columns, transforms=[ig.PyMap(parse)]), toy.Line()
    ig.train_eval(model, data, model_dir=tmp_path, max_steps=5)
    weights = toy.weights(tmp_path)
    np.testing.assert_allclose(weights, toy.descend(batches(toy.data(), "train", 5)), rtol=1e-4)
    rows = list(ig.predict(model, data, model_dir=tmp_path, passthrough=["number"]))
    assert [row.pop("number") for row in rows] == list(range(37))
    scores = np.ravel([list(row.values()) for row in rows])
    np.testing.assert_allclose(scores, toy.POINTS @ weights, rtol=1e-4)
    with pytest.raises(ig.SpecError, match="predict_input has none"):
        next(ig.predict(model, ig.ArrayInputGenerator(columns), model_dir=tmp_path))
    ig.export(model, data, model_dir=tmp_path, export_dir=tmp_path / "export")
    assert "takes examples as they are after PyMap(parse): 'x'" in caplog.text
    exported = tf.saved_model.load(str(tmp_path / "export"))
    (served,) = exported.signatures["tensors"](x=tf.constant(toy.POINTS)).values()
    np.testing.assert_allclose(np.ravel(served), scores, rtol=1e-5)


def test_long_text_goes_on_in_other_rows(tmp_path):
    def tokenize(features, labels):
        tokens = list(map(int, features["text"].split()))
        return {"tokens": tokens}, {"next": [each + 1 for each in tokens]}

    (path := tmp_path / "a.txt").write_text(" ".join(map(str, range(1, 11))) + "\n11 12\n")
    options = {"transforms": [ig.PyMap(tokenize)], "batching": ig.Pack(4, split=True)}
    generator = ig.TableInputGenerator(path, format="text", **options)
    ((features, labels),) = batches(generator)
    assert features["tokens"].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]]
    assert features["tokens_segment_ids"].tolist() == [[1] * 4, [1] * 4, [1, 1, 2, 2]]
    assert features["tokens_positions"].tolist() == [[0, 1, 2, 3]] * 2 + [[0, 1, 0, 1]]
    assert (labels["next"] == features["tokens"] + 1).all() and generator.num_examples("eval") == 3
    (alone,) = batches(generator, "predict")
    assert alone["tokens"].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 0, 0], [11, 12, 0, 0]]


@pytest.mark.slow
def test_split_rows_keep_the_promises():
    lists = [list(range(100 * n, 100 * n + n)) for n in range(1, 20)]
    ig.testing.check_generator(
        lambda: ig.ArrayInputGenerator({"x": lists}, batching=ig.Pack(8, split=True))
    )


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30))), st.integers(1, 9))
def test_pieces_are_slices_of_each_list(lengths, room):
    wanted = [
        [len(range(size)[start : start + room]) for size in sizes]
        for sizes in lengths
        for start in range(0, max(sizes), room)
    ]
    assert pieces_of(np.array(lengths, np.int64).reshape(-1, 2), room).tolist() == wanted


@pytest.mark.slow
@pytest.mark.parametrize("modes", ["train", ["train", "eval", "predict"]])
def test_a_models_image_spec_holds_in_every_mode_and_in_its_export(tmp_path, modes, caplog):
    def brighter(features, labels):
        features["image"] = features["image"] // 2 + 100
        return features, labels

    for number in range(6):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(jpeg(gradient(20 + number, 30)))
    image = ig.FeatureSpec((8, 8, 3), "uint8", fit=ig.Resize())
    model = ConvClassifier(num_classes=2, feature_spec={"image": image})
    data, new = (
        ig.ImageFolderInputGenerator(tmp_path / x, transforms=[ig.PyMap(brighter, modes=modes)])
        for x in ("photos", "photos/a")
    )
    features, _ = batches(data.for_model(model), "train", 1)[0]
    assert list(features) == ["image"] and features["image"].min() >= 100 / 255
    run = {"model_dir": tmp_path / "run"}
    assert ig.train_eval(model, data, data, max_steps=2, **run)["eval"]["examples"] == 6
    rows = list(ig.predict(model, new, passthrough=["path"], **run))
    assert [row["path"] for row in rows] == [b"0.jpg", b"2.jpg", b"4.jpg"]
    ig.export(model, data, export_dir=tmp_path / "export", **run)
    exported = tf.saved_model.load(str(tmp_path / "export"))
    pixels = np.rint(batches(new.for_model(model), "predict")[0]["image"] * 255).astype(np.uint8)
    served = exported.signatures["tensors"](image=tf.constant(pixels))["probabilities"]
    np.testing.assert_allclose(served, [row["probabilities"] for row in rows], atol=1e-5)
    assert "AutoGraph" not in caplog.text

    bare = toy.Line(feature_spec={"image": image}, label_spec=ig.FeatureSpec((), "int64"))
    assert batches(data.for_model(bare))[0][1].tolist() == [0, 0, 0, 1, 1, 1]
