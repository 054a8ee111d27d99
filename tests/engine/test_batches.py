"""`batches`: its structure, its state, and what it does without TensorFlow."""

import gc
import itertools
import json
import os
import random
import shutil
import sys
import threading

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from tests.engine.cases import as_plain
from tests.helpers import (
    ROOT,
    add_noise,
    id_files,
    reading,
    run_python,
    wait_until,
    write,
    write_ids,
)

Spec = ig.FeatureSpec


def taken(batches, count=None):
    return [batch["id"].tolist() for batch in itertools.islice(batches, count)]


def state_after(generator, steps, mode="train", **options):
    with generator.batches(mode, **options) as batches:
        taken(batches, steps)
        return json.loads(json.dumps(batches.state()))


def test_batches_have_the_structure_of_the_specs_and_may_be_written_to(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"v": [[1.0, 2.0]], "t": ["é"], "y": [1]}), path)
    features = {"in": {"v": Spec((2,), "float64", name="v")}, "t": Spec((), "string")}
    generator = ig.TableInputGenerator(path, feature_spec=features, label_keys="y")
    ((found, label),) = generator.batches("eval")
    assert list(found) == ["in", "t"] and label.tolist() == [1]
    assert found["t"].dtype == object and found["t"].tolist() == ["é".encode()]
    found["in"]["v"] *= 2
    (alone,) = generator.batches("predict")
    assert alone["in"]["v"].tolist() == [[1, 2]]


def numbers():
    yield from ({"id": n, "x": [n] * (n % 3 + 1)} for n in range(60))


LISTS = {"id": Spec((), "int64"), "x": Spec((None,), "int64", layout="ragged")}
THROUGH_THE_GRAPH = {
    "preprocess_fn": lambda x: reading(x, preprocess_fn=add_noise),
    "transforms": lambda x: reading(x, transforms=[ig.Filter(lambda x, _: x["id"] % 3 > 0)]),
    "buckets": lambda x: reading(x, feature_spec=LISTS, batching=ig.Bucket("x", [2])),
    "arrays": lambda _: ig.ArrayInputGenerator({"id": np.arange(60)}),
    "code": lambda _: ig.GeneratorInputGenerator(numbers, feature_spec=LISTS),
    "mixture": lambda x: ig.MixtureInputGenerator({"a": reading(x), "b": reading(x)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", THROUGH_THE_GRAPH)
def test_any_generator_gives_its_datasets_batches_and_resumes(tmp_path, kind):
    generator = THROUGH_THE_GRAPH[kind](write(tmp_path / "a", numbers()))
    generator.batch_size = 4
    wanted = as_plain(list(generator.create_dataset("train").take(20)))
    with generator.batches("train") as batches:
        found = list(itertools.islice(batches, 7))
        state = batches.state()
    found += itertools.islice(generator.batches("train", state=state), 13)
    assert as_plain(found) == wanted


def test_a_sparse_tensor_from_preprocessing_is_ragged_unless_it_has_gaps(tmp_path):
    path = write(tmp_path / "a", [{"x": [1, 0]}, {"x": [2, 3]}, {"x": [0, 4]}])

    def sparse(features):
        return {"x": tf.sparse.from_dense(features["x"])}

    options = {"feature_spec": {"x": Spec((2,), "int64")}, "batch_size": 2}
    batches = reading(path, preprocess_fn=lambda x, _: sparse(x), **options).batches("eval")
    assert [x.tolist() for x in next(batches)["x"]] == [[1, 2, 3], [0, 1, 3]]
    with pytest.raises(ig.DataError, match="gaps in its rows"):
        next(batches)


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("steps", [0, 3, 7, 99])
def test_a_state_resumes_at_the_next_batch(tmp_path, mode, steps):
    generator = id_files(tmp_path, [20, 13], batch_size=5, num_epochs=2)
    whole, state = taken(generator.batches(mode)), state_after(generator, steps, mode)
    assert taken(generator.batches(mode, state=state)) == whole[steps:]
    again = state_after(generator, 2, mode, state=state)
    assert taken(generator.batches(mode, state=again)) == whole[steps + 2 :]


def test_a_state_holds_on_other_hosts_with_other_batches_and_for_moved_files(tmp_path):
    (tmp_path / "old").mkdir()
    generator = id_files(tmp_path / "old", [200, 130], batch_size=6)
    whole, state = np.ravel(taken(generator.batches("train"), 20)), state_after(generator, 4)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    moved = reading(f"{tmp_path}/new/*", batch_size=8)
    for host in range(4):
        found = taken(moved.batches("train", shard=ig.Shard(host, 4), state=state), 3)
        assert np.ravel(found).tolist() == whole[24 + host :: 4].tolist()


CHANGES = {
    "the seed changed from 0 to 1": lambda x: reading(x, seed=1).batches,
    "the shuffle buffer size changed": lambda x: reading(x, shuffle_buffer_size=9).batches,
    "the data changed from 2 files .* to 1 files": lambda x: reading(x[:-1] + "000").batches,
    "the host count changed from 1 to 3": lambda x: (
        lambda *mode, **state: reading(x).batches(*mode, shard=ig.Shard(0, 3), **state)
    ),
    "the mode changed from train to eval": lambda x: (
        lambda _, **state: reading(x).batches("eval", **state)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_state_that_cannot_hold_says_what_changed(tmp_path, change):
    pattern = write_ids(tmp_path, [20, 13])
    state = state_after(reading(pattern), 2)
    with pytest.raises(ig.DataError, match=f"{change}.*start_step=2"):
        CHANGES[change](pattern)("train", state=state)


@pytest.mark.parametrize("count", [300, 2500])
def test_a_state_notices_one_corrected_row_that_no_sample_reads(tmp_path, count):
    """The larger file is digested in the background."""

    def stored(folder, odd):
        folder.mkdir()
        rows = ({"id": n, "x": bytes([n == odd]) * 2**14} for n in range(count))
        return reading(write(folder / "a", rows), batch_size=1)

    with stored(tmp_path / "old", None).batches("train") as batches:
        wait_until(lambda: batches.state()["data"]["digest"])
        state = batches.state()
    with pytest.raises(ig.DataError, match="the content of the data, 1 files .*, has changed"):
        stored(tmp_path / "new", 50).batches("train", state=state)


def test_what_is_no_state_is_refused(tmp_path):
    generator = id_files(tmp_path, [9])
    state = state_after(generator, 1)
    for given, message in [
        (json.dumps(state), "is no state"),
        (state | {"version": 2}, "Upgrade input-gen"),
        (state | {"position": -1}, "'position' is damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            generator.batches("train", state=given)
    with pytest.raises(ValueError, match="leave start_step out"):
        generator.batches("train", state=state, start_step=1)


def test_an_error_does_not_pass_for_the_end_of_the_data(tmp_path):
    batches = reading(write(tmp_path / "a", [{"id": 1}] * 9 + [{"x": 1}])).batches("eval")
    with pytest.raises(ig.DataError, match="record 9"):
        list(batches)
    with pytest.raises(RuntimeError, match="interrupted"):
        next(batches)
    assert batches.state()["step"] == 0


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_the_reading_stops_with_its_iterator(tmp_path, ending):
    def feeders():
        return {x for x in threading.enumerate() if "feed" in x.name} - before

    before = set(threading.enumerate())
    path = write(tmp_path / "a", [{"id": 1, "x": bytes(2000)}] * 500)
    batches = reading(path).batches("train")
    next(batches)
    assert feeders() or len(os.sched_getaffinity(0)) == 1
    if ending == "close":
        batches.close()
        assert list(batches) == []
    else:
        del batches
        gc.collect()
    wait_until(lambda: not feeders())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["generator", "PyMap"])
def test_a_loop_and_the_code_that_feeds_it_keep_their_own_random_numbers(tmp_path, kind):
    def drawing(example, _=None):
        return {"id": example["id"], "x": sum(np.random.random() for _ in range(50))}

    if kind == "PyMap":
        generator = id_files(tmp_path, [900], transforms=[ig.PyMap(drawing)])
    else:
        generator = ig.GeneratorInputGenerator(lambda: (drawing({"id": n}) for n in range(900)))
    wanted = as_plain(list(itertools.islice(generator.batches("train"), 60)))
    np.random.seed(1)
    random.seed(1)
    found, own = [], []
    for batch in itertools.islice(generator.batches("train"), 60):
        found.append(batch)
        own += [np.random.random() for _ in range(2000)]
    assert as_plain(found) == wanted
    assert own == np.random.RandomState(1).random(len(own)).tolist()


LOOP = """if 1:
    import json, os, sys, time
    import numpy as np
    import input_gen as ig

    table, saved, steps = sys.argv[1:]
    step, weight, state, numbers = 0, 0.0, None, np.random.default_rng(0)
    if os.path.exists(saved):
        step, weight, state, numbers.bit_generator.state = json.load(open(saved))
    batches = ig.TableInputGenerator(table, batch_size=16).batches("train", state=state)
    while step < int(steps):
        batch, step = next(batches), step + 1
        weight = weight / 2 + float(batch["id"] @ numbers.random(16)) + 0 * np.random.random()
        with open(saved + ".tmp", "w") as file:
            json.dump([step, weight, batches.state(), numbers.bit_generator.state], file)
        os.replace(saved + ".tmp", saved)
        time.sleep(60 * (step == int(os.environ.get("PAUSE_AT", 0))))
    assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
def test_a_killed_loop_resumes_on_its_version_of_a_table_that_has_had_a_commit(tmp_path, spawn):
    table, whole, broken = (tmp_path / name for name in ("table", "whole.json", "broken.json"))
    deltalake.write_deltalake(table, pa.table({"id": np.arange(500)}))
    run_python(LOOP, table, whole, 50)
    process = spawn(sys.executable, "-c", LOOP, table, broken, 50, PAUSE_AT="20")
    wait_until(lambda: broken.exists() and json.loads(broken.read_text())[0] == 20, process)
    process.kill()
    later = pa.table({"id": np.arange(500, 600), "new": np.ones(100)})
    deltalake.write_deltalake(table, later, mode="append", schema_mode="merge")
    run_python(LOOP, table, broken, 50)
    assert json.loads(broken.read_text())[:2] == json.loads(whole.read_text())[:2]
    state = json.loads(broken.read_text())[2]
    with pytest.raises(ig.DataError, match="changed from version 0 of .* to version 1 of"):
        ig.TableInputGenerator(table, version=1).batches("train", state=state)
    assert ig.TableInputGenerator(table).num_examples("train") == 600


@pytest.mark.slow
@pytest.mark.by_version
def test_tensorflow_is_not_loaded_until_it_is_needed_and_no_program_notices(tmp_path):
    code = """if 1:
        import pickle, sys, gin
        import input_gen as ig
        from input_gen.cli.main import main

        gin.parse_config("train_eval.max_steps = 1\\nModel.optimizer = @adam\\nSplit.key = 'a'")
        table = ig.TableInputGenerator(sys.argv[1], remainder="pad", max_bad_records=1)
        ig.write_records(table.read_examples(), "a", compression="gzip")
        records = ig.FilePatternInputGenerator("a-*", label_keys="salary")
        for generator in (table, records):
            batches = generator.batches("train", shard=ig.Shard(1, 2), start_step=5)
            next(generator.batches("train", shard=ig.Shard(1, 2), state=batches.state()))
            assert ig.validate(generator).examples == generator.num_examples("eval") == 16281
        assert ig.infer_specs("a-*").keys() == ig.infer_specs(sys.argv[1]).keys()
        text, floats = ig.FeatureSpec((), str), ig.FeatureSpec((), "bfloat16")
        early, known = [text.dtype, pickle.loads(pickle.dumps(floats.dtype))], {text: 1}
        assert "tensorflow" not in sys.modules

        import tensorflow as tf
        for dtype, wanted in zip(early, [tf.string, tf.bfloat16]):
            assert dtype == wanted and wanted == dtype and dtype != tf.int8 and dtype in {wanted}
            assert tf.zeros((), dtype).dtype is tf.TensorSpec([], dtype).dtype is wanted
            assert (dtype.name, dtype.size, dtype.is_floating) == (
                wanted.name, wanted.size, wanted.is_floating)
        assert text.dtype is tf.string and known[text] and tf.cast(1, early[1]).dtype == tf.bfloat16
        assert len(next(iter(records.create_dataset("eval")))[1]) == 32
    """
    run_python(code, ROOT / "models/census/adult.test.gz", cwd=tmp_path)


@pytest.mark.slow
def test_the_commands_that_only_read_data_never_load_tensorflow(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow is loaded')")
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    code = "import input_gen_launcher; raise SystemExit(input_gen_launcher.main())"
    for command, said in [
        ("inspect a.csv", "2 records"),
        ("convert --table=a.csv --output=out", "Wrote out/train"),
        ("validate out", "2 examples, all good"),
    ]:
        assert said in run_python(code, *command.split(), cwd=tmp_path).stdout
