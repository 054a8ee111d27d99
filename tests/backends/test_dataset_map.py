import numpy as np
import pytest

import input_gen as ig
from tests.helpers import DATA_ERRORS, assert_same, batches, write, write_ids

SPECS = {key: ig.FeatureSpec((), "int64", name="id", dataset_key=key) for key in "ab"}


def joined(folder, a, b, specs=SPECS, **options):
    members = {
        "a": write_ids(folder, a, name="a"),
        "b": write_ids(folder, b, name="b", compression="GZIP"),
    }
    return ig.DatasetMapInputGenerator(members, feature_spec=specs, **options)


def test_rows_stay_aligned(tmp_path):
    generator = joined(
        tmp_path,
        [25, 25, 0, 25, 25],
        [40, 33, 27],
        num_epochs=1,
        batch_size=8,
        shuffle_buffer_size=20,
    )
    shards = [batches(generator, "train", shard=ig.Shard(index, 2)) for index in range(2)]
    a, b = (np.concatenate([batch[key] for shard in shards for batch in shard]) for key in "ab")
    assert a.tolist() == b.tolist() != sorted(a) == list(range(100))
    assert_same(batches(generator, "train", shard=ig.Shard(1, 2), start_step=3), shards[1][3:])


def test_unequal_totals_and_unknown_keys(tmp_path):
    with pytest.raises(ig.DataError, match="'a' has 5, 'b' has 6"):
        joined(tmp_path, [5], [6]).create_dataset_input_fn("train")
    with pytest.raises(ig.SpecError, match="Unknown dataset_key 'c'"):
        joined(
            tmp_path, [5], [5], {"id": ig.FeatureSpec((), "int64", dataset_key="c")}
        ).create_dataset("eval")


def test_manifests_give_the_specs(tmp_path):
    ig.write_records({"x": np.eye(3)}, tmp_path / "a", examples_per_file=2)
    ig.write_records({"y": np.arange(3)}, tmp_path / "b")
    members = {key: f"{tmp_path}/{key}-*" for key in "ab"}
    ((features, labels),) = batches(ig.DatasetMapInputGenerator(members, label_keys="y"))
    assert_same(features["x"].argmax(1), labels)


def test_a_fault_is_placed_in_its_members_own_file(tmp_path):
    generator = joined(tmp_path, [10, 10], [20])
    write(tmp_path / "a-001", [{"id": 0.5 if n == 7 else n} for n in range(10)])
    with pytest.raises(DATA_ERRORS, match="a-001, record 7"):
        batches(generator)
