"""Files that other projects wrote, against the protobuf parser and Pillow."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import input_gen as ig
from tests.helpers import SHARED_DATA, batches, needs_shared_data

pytestmark = needs_shared_data
SETS = {
    "t2r-pose-env": 100,
    "tfx-cifar10-png": 128,
    "anki-detection": 36,
    "tfx-taxi-gzip": 5012,
    "tfx-sequence-gzip": 4500,
    "tfds-bridge/bridge_dataset/1.0.0": 50,
}


def protos(folder):
    for path in sorted(each for each in folder.iterdir() if each.suffix != ".json"):
        records = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "")
        yield from map(tf.train.SequenceExample.FromString, records.as_numpy_iterator())


def values(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_inferred_specs_validate_and_give_the_stored_values(name):
    specs = ig.infer_specs(SHARED_DATA / name)
    report = ig.validate(ig.FilePatternInputGenerator(SHARED_DATA / name, feature_spec=specs))
    gaps = ["shards"] * (name == "tfx-taxi-gzip")  # It is one shard of two.
    assert (report.examples, [each.kind for each in report.problems]) == (SETS[name], gaps)

    shaped = {key: spec.replace(keep_shape=True) for key, spec in specs.items()}
    files = sorted((SHARED_DATA / name).iterdir()) if gaps else SHARED_DATA / name
    (batch,) = batches(ig.FilePatternInputGenerator(files, feature_spec=shaped, batch_size=9999))
    for row, proto in enumerate(protos(SHARED_DATA / name)):
        lists = proto.feature_lists.feature_list
        assert {*proto.context.feature, *lists} <= specs.keys()
        for key, spec in specs.items():
            found = batch[key][(row, *map(slice, batch[f"{key}_shape"][row]), ...)]
            steps = lists[key].feature if spec.is_sequence else [proto.context.feature[key]]
            stored = [value for step in steps for value in values(step)]
            if spec.data_format:
                images = np.stack([Image.open(io.BytesIO(each)) for each in stored]).astype(int)
                error = np.abs(found.ravel() - images.ravel()).mean()
                assert (
                    error == 0 if stored[0].startswith(b"\x89PNG") else error < 3
                )  # Its DCT is another.
            elif stored:
                assert found.ravel().tolist() == stored
            else:
                assert not any(found.ravel().tolist())
    assert row + 1 == SETS[name]


def test_what_is_missing_from_the_taxi_trips():
    summary = ig.summarize(SHARED_DATA / "tfx-taxi-gzip")
    assert summary.features["company"]["missing"] == pytest.approx(1738 / 5012)
    assert "cannot be known" in summary.features["pickup_census_tract"]["notes"][0]
    assert summary.specs["company"] == ig.FeatureSpec((), "string", default="")
