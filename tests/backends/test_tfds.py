import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import input_gen as ig
from tests.helpers import (
    DATA_ERRORS,
    SHARED_DATA,
    assert_same,
    batches,
    ids,
    needs_shared_data,
    write,
)
from tests.tfds_builders import Assorted, ByHand


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    assert tfds.core.utils.gcs_utils._is_gcs_disabled, (
        "this TFDS would look for data on the network"
    )
    builder = Assorted(data_dir=tmp_path_factory.mktemp("tfds"))
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=3))
    return builder


def by_tfds(builder, split):
    """What TFDS itself reads, in stored order, with episodes as arrays."""

    def dense(value):
        if isinstance(value, tf.data.Dataset):
            return next(value.batch(999).as_numpy_iterator())
        return (value.to_tensor() if isinstance(value, tf.RaggedTensor) else value).numpy()

    dataset = builder.as_dataset(
        split=split, read_config=tfds.ReadConfig(interleave_cycle_length=1)
    )
    return [tf.nest.map_structure(dense, each) for each in dataset]


@pytest.mark.slow
@pytest.mark.by_version
@pytest.mark.parametrize("split", ["test", "train[15%:75%]", "train[:3]+test[1:]"])
def test_every_kind_of_feature_matches_tfds(builder, split):
    generator = ig.TFDSInputGenerator(builder, split=split, batch_size=1)
    found = [tf.nest.map_structure(lambda x: x[0], {**f, **y}) for f, y in batches(generator)]
    assert_same(found, by_tfds(builder, split))
    assert generator.num_examples("eval") == len(found)


@pytest.mark.by_version
def test_names_folders_splits_and_labels(builder, monkeypatch):
    monkeypatch.setattr(Assorted, "download_and_prepare", pytest.fail)
    options = {"feature_spec": {"id": ig.FeatureSpec((), "int64")}, "num_epochs": 1}
    for dataset in ("assorted/small:1.2.0", builder.data_dir, builder.data_path.parent):
        generator = ig.TFDSInputGenerator(dataset, data_dir=builder.data_dir_root, **options)
        assert sorted(ids(generator, "predict")) == list(range(40, 45))
    assert sorted(ids(generator, "train")) == list(range(40))
    by_mode = ig.TFDSInputGenerator(
        builder, split={"train": "train[:10]", "eval": "train[10:]"}, label_keys=["text"]
    )
    assert [by_mode.num_examples(mode) for mode in ("train", "eval", "predict")] == [10, 30, 30]
    assert set(by_mode.create_dataset("eval").element_spec[1]) == {"text"}
    assert by_mode.make_source("eval").class_names == {"label": ["even", "odd"]}


@pytest.mark.slow
def test_it_keeps_the_promises(builder):
    specs = {"id": ig.FeatureSpec((), "int64")}
    ig.testing.check_generator(
        lambda: ig.TFDSInputGenerator(builder, split="train[15%:75%]", feature_spec=specs)
    )


def test_a_file_that_lacks_whole_records_is_noticed(builder, tmp_path):
    folder = shutil.copytree(builder.data_dir, tmp_path / "1.2.0")
    path = min(folder.glob("*train.tfrecord*"))
    write(path, list(tf.data.TFRecordDataset(str(path)).take(5).as_numpy_iterator()))
    specs = {"id": ig.FeatureSpec((), "int64")}
    with pytest.raises(DATA_ERRORS, match="record 5: the file is cut off"):
        ids(ig.TFDSInputGenerator(folder, split="train", feature_spec=specs))


def test_what_is_not_there_is_explained(builder, tmp_path):
    for generator, message in [
        (ig.TFDSInputGenerator(builder, split="trian"), "Did you mean 'train'"),
        (ig.TFDSInputGenerator("assorted", data_dir=tmp_path, download=False), "not prepared"),
        (
            ig.TFDSInputGenerator(ByHand(data_dir=tmp_path)),
            f"{tmp_path}/downloads/manual. Ask for images.zip",
        ),
        (ig.TFDSInputGenerator(tmp_path), "no dataset_info.json"),
    ]:
        with pytest.raises(ig.DataError, match=message):
            generator.create_dataset_input_fn("train")


@pytest.mark.slow
@needs_shared_data
def test_real_rlds_episodes_match_tfds():
    folder = SHARED_DATA / "tfds-bridge/bridge_dataset/1.0.0"
    (batch,) = batches(ig.TFDSInputGenerator(folder))
    wanted = by_tfds(tfds.builder_from_directory(folder), "val")
    assert_same(
        batch,
        tf.nest.map_structure(
            lambda *rows: np.stack(
                [np.asarray(x, object if isinstance(x, bytes) else None) for x in rows]
            ),
            *wanted,
        ),
    )


class Sparing(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        kinds = {
            "id": np.int64,
            "point": tfds.features.Tensor(shape=(2,), dtype=np.float32, optional=True),
            "count": tfds.features.Scalar(np.int32, optional=True),
        }
        features = tfds.features.FeaturesDict(kinds)
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("id", "id"))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for n in range(7):
            values = {"point": [n, 1], "count": n}
            yield n, {"id": n, **(values if n % 2 else dict.fromkeys(values))}


@pytest.mark.slow
def test_split_objects_optional_features_and_any_folder_give_what_tfds_gives(tmp_path, monkeypatch):
    builder = Sparing(data_dir=str(tmp_path))
    builder.download_and_prepare()
    shutil.copytree(builder.data_dir, tmp_path / "my data[1]")
    monkeypatch.chdir(tmp_path)
    generators = [
        (ig.TFDSInputGenerator("my data[1]", split=given), split)
        for split in (
            tfds.even_splits("train", 2)[1],
            tfds.core.ReadInstruction("train", to=5, unit="abs"),
        )
        for given in (split, {"eval": split})
    ]
    monkeypatch.chdir(builder.data_dir)
    for generator, split in generators:
        wanted = tfds.as_numpy(builder.as_dataset(split, batch_size=-1))
        assert_same(batches(generator), [(wanted, {"id": wanted["id"]})])
