import os

import numpy as np
import pytest

import input_gen as ig
from tests.helpers import DATA_ERRORS, ID_SPEC, id_batches, ids, write

BAD = (0, 17, 18)
GOOD = [n for n in range(30) if n not in BAD]


@pytest.fixture(params=["file_pattern", "dataset_map", "generator", "array", "mixture"])
def make(request, tmp_path):
    values = [n + 0.5 if n in BAD else n for n in range(30)]
    path = write(tmp_path / "a", [{"id": value} for value in values])
    data = {
        "file_pattern": path,
        "dataset_map": {"a": path},
        "generator": lambda: ({"id": value} for value in values),
        "array": {"id": np.array(values)},
        "mixture": {"a": ig.FilePatternInputGenerator(path)},
    }
    return lambda **options: ig.create(
        request.param, data[request.param], feature_spec=ID_SPEC, batch_size=4, **options
    )


def test_bad_records_are_skipped_and_reported_in_every_pass(make, caplog):
    generator = make(max_bad_records=3, num_epochs=3)
    assert ids(generator) == GOOD
    assert [
        f" {n}: feature 'id'" in line for n, line in zip(BAD, caplog.messages, strict=True)
    ] == [True] * 3
    unbroken = id_batches(generator, "train")
    assert sorted(n for batch in unbroken for n in batch) == sorted(GOOD * 3)
    assert set(map(len, unbroken[:-1])) == {4}
    assert id_batches(generator, "train", start_step=9) == unbroken[9:]


def test_one_more_is_an_error(make):
    with pytest.raises(DATA_ERRORS, match=" 18: feature 'id'.*max_bad_records=2"):
        ids(make(max_bad_records=2))


@pytest.mark.parametrize("kind", ["file_pattern", "generator"])
def test_nothing_but_bad_records_is_an_error_and_no_hang(tmp_path, kind):
    data = (
        write(tmp_path / "a", [{"id": 0.5}])
        if kind == "file_pattern"
        else lambda: iter([{"id": 0.5}])
    )
    with pytest.raises(DATA_ERRORS, match="good example"):
        ids(ig.create(kind, data, feature_spec=ID_SPEC, max_bad_records=9), "train", 1)


def test_what_damage_hides_is_not_counted_though_the_manifest_counts_it(tmp_path):
    paths = ig.write_records({"id": np.arange(80)}, tmp_path / "a", examples_per_file=40)
    with open(paths[0], "r+b") as file:
        file.seek(os.path.getsize(paths[0]) // 4 + 14)
        file.write(b"?")
    generator = ig.FilePatternInputGenerator(
        paths, max_bad_records=1, batch_size=5, remainder="pad"
    )
    assert generator.num_examples("eval") == 50
    assert ids(generator, start_step=3) == list(range(45, 80))
    assert [len(id_batches(generator, shard=ig.Shard(n, 2))) for n in range(2)] == [5, 5]


def test_a_good_example_in_the_place_of_an_earlier_bad_one_is_kept():
    passes = []

    def examples():
        yield from ({"id": 0.5 if n == 2 and not passes else n} for n in range(4))
        passes.append(1)

    options = {"feature_spec": ID_SPEC, "shuffle": False, "num_epochs": 2, "max_bad_records": 1}
    assert ids(ig.GeneratorInputGenerator(examples, **options), "train") == [0, 1, 3, 0, 1, 2, 3]
