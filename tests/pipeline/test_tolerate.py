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
