"""One model folder, and data that changes from run to run."""

import json
import logging
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests import helpers
from tests.helpers import Recorder, reading, write
from tests.rows import ids, trained_on
from tests.tfds_builders import Assorted

OPTIONS = {"batch_size": 4, "num_epochs": 1}


class Parts(ig.InputGenerator):
    def __init__(self, parts, **options):
        super().__init__(**options)
        self.parts = parts

    def list_parts(self):
        return self.parts

    def read_examples(self, part):
        return ({"id": n} for n in part)


def files(folder, numbers, **options):
    folder.mkdir(exist_ok=True)
    for half in range(2):
        write(folder / f"part-{half}", ({"id": n} for n in numbers[half::2]))
    return reading(folder, **options)


BACKENDS = {
    "files": lambda at, numbers: files(at, numbers, **OPTIONS),
    "cached files": lambda at, numbers: files(at, numbers, cache=True, **OPTIONS),
    "dataset map": lambda at, numbers: ig.DatasetMapInputGenerator(
        {"a": files(at, numbers).file_patterns}, feature_spec=reading("a").feature_spec, **OPTIONS
    ),
    "arrays": lambda _, numbers: ig.ArrayInputGenerator({"id": np.array(numbers)}, **OPTIONS),
    "generator": lambda _, numbers: ig.GeneratorInputGenerator(
        lambda: ({"id": n} for n in numbers), **OPTIONS
    ),
    "parts": lambda _, numbers: Parts([numbers[:3], numbers[3:]], **OPTIONS),
    "mixture": lambda at, numbers: ig.MixtureInputGenerator({"a": files(at, numbers)}, **OPTIONS),
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_day_is_trained_on_once_wherever_it_lies(tmp_path, backend):
    def train(place, numbers, steps=None):
        return trained_on(BACKENDS[backend](tmp_path / place, numbers), tmp_path / "run", steps)

    first, same_size, longer = range(10), range(10, 20), range(20, 35)
    begun = train("a", first, steps=1)
    assert sorted(train("a", same_size)) == list(same_size)
    assert sorted(train("b", longer)) == list(longer)
    assert sorted(begun + train("moved", first)) == list(first)
    assert train("c", same_size) == []


def test_the_rows_chosen_from_tfds_files_are_part_of_the_data(tmp_path):
    builder = Assorted(data_dir=str(tmp_path))
    for split, count in [("train[:8]", 8), ("train[8:16]", 8), ("train[:8]", 0)]:
        generator = ig.TFDSInputGenerator(builder, split=split, label_keys=[], **OPTIONS)
        generator.feature_spec = {"id": ig.FeatureSpec((), "int64")}
        assert len(trained_on(generator, tmp_path / "run")) == count


def test_a_sliding_window_is_new_and_a_list_in_another_order_is_not(tmp_path, caplog):
    paths = [write(tmp_path / f"{n:02d}", [{"id": n}]) for n in range(50)]
    run = tmp_path / "run"
    assert sorted(trained_on(reading(paths[:49], **OPTIONS), run)) == list(range(49))
    assert sorted(trained_on(reading(paths[1:], **OPTIONS), run)) == list(range(1, 50))
    assert trained_on(reading(paths[:0:-1], **OPTIONS), run) == []
    assert "no step is left" in caplog.text and "arrangement of the data changed" in caplog.text


def test_a_checkpoint_of_a_hand_written_input_fn_has_seen_nothing(tmp_path, caplog):
    by_hand = lambda: tf.data.Dataset.from_tensors({"id": [1]}).repeat(200)  # noqa: E731
    Recorder().estimator(tmp_path).train(by_hand)
    generator = ig.ArrayInputGenerator({"id": np.arange(500)}, **OPTIONS)
    assert sorted(helpers.trained_on(generator, tmp_path)) == list(range(500))
    assert "starts this data at its beginning, at step 200" in caplog.text


def test_going_back_to_a_checkpoint_forgets_what_came_later(tmp_path):
    one, two = (
        files(tmp_path / name, range(n, n + 20), **OPTIONS) for name, n in [("a", 0), ("b", 50)]
    )
    run = tmp_path / "run"
    trained_on(one, run, steps=2)
    shutil.copy(run / "checkpoint", tmp_path)
    rest = trained_on(one, run)
    whole = trained_on(two, run)
    shutil.copy(tmp_path / "checkpoint", run)
    assert trained_on(two, run) == whole and trained_on(one, run) == rest


def test_a_run_that_dies_before_its_first_checkpoint_counts_for_nothing(tmp_path):
    class Dies(tf.estimator.SessionRunHook):
        def after_run(self, *_):
            raise KeyboardInterrupt

    one, two = (BACKENDS["arrays"](None, range(n, n + 12)) for n in (0, 50))
    begun = trained_on(one, tmp_path, steps=1)
    with pytest.raises(KeyboardInterrupt):
        helpers.trained_on(two, tmp_path, hooks=[Dies()])
    assert begun + trained_on(one, tmp_path) == ids(one, "train")
    assert trained_on(two, tmp_path) == ids(two, "train")


def test_hosts_agree_before_and_after_the_chief_has_written(tmp_path):
    one, two = (BACKENDS["arrays"](None, range(n, n + 16)) for n in (0, 50))
    trained_on(one, tmp_path, steps=3)
    config = tf.estimator.RunConfig(model_dir=str(tmp_path))

    def first_batch(host):
        context = tf.distribute.InputContext(2, host, 2)
        dataset = two.create_dataset_input_fn("train")(config=config, input_context=context)
        return next(iter(dataset))["id"].numpy().tolist()

    for host in (1, 0, 1):
        assert first_batch(host) == ids(two, "train", shard=ig.Shard(host, 2))[:2]


def test_a_generator_of_random_values_goes_on_by_its_steps(tmp_path):
    def draws():
        return ({"id": random.SystemRandom().getrandbits(60)} for _ in range(12))

    lengths = [
        len(trained_on(ig.GeneratorInputGenerator(draws, **OPTIONS), tmp_path, n))
        for n in (1, None, None)
    ]
    assert lengths == [4, 8, 0]


@pytest.mark.slow
def test_a_generator_that_often_repeats_by_chance_is_not_new_each_time(tmp_path):
    chance = random.Random(0)

    def halves():
        return ({"id": 4 * half + n} for half in chance.sample(range(2), 2) for n in range(4))

    assert len(trained_on(ig.GeneratorInputGenerator(halves, **OPTIONS), tmp_path)) == 8
    config = tf.estimator.RunConfig(model_dir=str(tmp_path))
    for _ in range(10):
        input_fn = ig.GeneratorInputGenerator(halves, **OPTIONS).create_dataset_input_fn("train")
        assert not list(input_fn(config=config))


def test_python_data_of_the_same_outline_is_noticed(tmp_path, caplog):
    class Wider(Parts):
        def read_examples(self, part):
            return ({"id": n, "large": np.zeros(9000)} for n in part)

    options = {**OPTIONS, "name": "rows"}
    trained_on(Parts([range(9), range(9, 20)], **options), tmp_path, steps=1)
    for changed in (
        Wider([range(9), range(9, 20)], **options),
        Parts([range(5), range(30, 40)], **options),
    ):
        caplog.clear()
        assert trained_on(changed, tmp_path, steps=1) == ids(changed, "train", 1)
        assert "was also rows in 2 parts, but its content differs" in caplog.text


def test_another_batch_size_trains_nothing_twice(tmp_path, caplog):
    generator = BACKENDS["arrays"](None, range(20))
    begun = trained_on(generator, tmp_path, steps=2)
    generator.batch_size = 2
    assert sorted(begun + trained_on(generator, tmp_path)) == list(range(20))
    assert "no longer exact" not in caplog.text


def test_any_data_start_step_overrides_the_record_and_one_line_says_so(tmp_path, caplog):
    one, two = (BACKENDS["arrays"](None, range(n, n + 20)) for n in (0, 50))
    trained_on(one, tmp_path, steps=2)
    with caplog.at_level(logging.INFO, "input_gen"):
        assert trained_on(two, tmp_path, steps=1, data_start_step=0) == ids(two, "train")[8:12]
    assert [x.getMessage() for x in caplog.records if x.name == "input_gen"] == [
        "Training goes on at step 2, after 2 steps of this data, as data_start_step is 0."
    ]
    assert trained_on(two, tmp_path) == ids(two, "train")[12:]


def test_a_record_of_version_1_matches_by_what_it_holds(tmp_path):
    one, same_size, longer = (
        BACKENDS["arrays"](None, x) for x in (range(20), range(20, 40), range(24))
    )
    trained_on(one, tmp_path, steps=3)
    order = {"data": "20 rows", "batch size": 4, "host count": 1, "data start step": 1}
    document = {"format": "input-gen order", "version": 1, "order": order}
    (tmp_path / "input_order.json").write_text(json.dumps(document))
    assert trained_on(longer, tmp_path) == ids(longer, "train")
    assert trained_on(one, tmp_path) == ids(one, "train")[8:]
    assert trained_on(same_size, tmp_path) == ids(same_size, "train")


def test_evaluating_on_a_training_input_leaves_the_record_alone(tmp_path):
    one, two = (BACKENDS["arrays"](None, range(n, n + 8)) for n in (0, 50))
    helpers.trained_on(one, tmp_path, steps=1)
    before = (tmp_path / "input_order.json").read_text()
    Recorder().estimator(tmp_path).evaluate(two.create_dataset_input_fn("train"))
    assert (tmp_path / "input_order.json").read_text() == before


@pytest.mark.slow
def test_a_run_that_trains_no_step_says_why(tmp_path, caplog):
    generator = BACKENDS["arrays"](None, range(8))
    for max_steps, reason in [(2, None), (2, "max_steps is 2"), (None, "all of this data already")]:
        caplog.clear()
        ig.train_eval(Recorder().model_fn, generator, model_dir=tmp_path, max_steps=max_steps)
        assert reason in caplog.text if reason else "No step" not in caplog.text
