import collections
import random
import time

import numpy as np
import PIL.Image
import pytest

import input_gen as ig
from tests.helpers import DATA_ERRORS, ID_SPEC, batches, example, gradient, ids
from tests.rows import trained_on


class Squares:
    def __init__(self, size):
        self.size, self.asked = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, number):
        assert type(number) is int
        self.asked.append(number)
        return {"id": number, "digits": list(map(int, str(number**2)))}, number % 3


@pytest.mark.slow
def test_it_keeps_the_promises_and_infers_what_varies():
    ig.testing.check_generator(lambda: ig.create("indexed", Squares(40)))
    features, labels = batches(ig.IndexedInputGenerator(Squares(40), batch_size=5))[0]
    assert features["digits"][3:].tolist() == [[9, 0], [1, 6]] and labels.tolist() == [
        0,
        1,
        2,
        0,
        1,
    ]


def test_the_shuffle_is_global_and_resuming_does_not_replay():
    dataset = Squares(10**6)
    found = ids(ig.IndexedInputGenerator(dataset), "train", 4, start_step=10**7)
    assert min(found) < 10**5 and max(found) > 9 * 10**5 and len(dataset.asked) < 10**5


def test_items_are_taken_together_where_that_is_offered_and_never_on_two_threads():
    class Together(Squares):
        is_busy = False

        def __getitems__(self, numbers):
            assert not self.is_busy
            self.is_busy = True
            time.sleep(0.002)
            self.is_busy = False
            return [{"id": -number} for number in numbers]

    assert ids(ig.IndexedInputGenerator(Together(40_000))) == [-n for n in range(40_000)]


def test_a_reader_of_records_is_parsed_by_the_specs():
    class Reader:
        def num_records(self):
            return 9

        def read(self, numbers):
            return [example(id=n) if n != 5 else b"junk" for n in numbers]

    with pytest.raises(ig.SpecError, match="serialized records, so feature_spec"):
        ids(ig.IndexedInputGenerator(Reader()))
    with pytest.raises(DATA_ERRORS, match="row 5: this is not a tf.Example"):
        ids(ig.IndexedInputGenerator(Reader(), feature_spec=ID_SPEC))
    assert (
        len(ids(ig.IndexedInputGenerator(Reader(), feature_spec=ID_SPEC, max_bad_records=1))) == 8
    )


def test_pillow_images_give_their_colours():
    colour = PIL.Image.fromarray(gradient(8, 8))
    images = [
        colour,
        colour.convert("P"),
        colour.convert("CMYK"),
        colour.convert("L"),
        colour.convert("1"),
    ]
    spec = ig.FeatureSpec((8, 8, 3), "uint8", fit=ig.Resize())
    (batch,) = batches(ig.IndexedInputGenerator([(x,) for x in images], feature_spec=spec))
    np.testing.assert_array_equal(batch, [each.convert("RGB") for each in images])


def test_an_item_that_raises_is_a_bad_record():
    class Broken(Squares):
        def __getitem__(self, number):
            return {"id": 1 // (number % 49)} if number % 49 == 0 else {"id": number}

    with pytest.raises(DATA_ERRORS, match="row 0: Broken raises ZeroDivisionError"):
        ids(ig.IndexedInputGenerator(Broken(50)))
    assert ids(ig.IndexedInputGenerator(Broken(50), max_bad_records=2)) == list(range(1, 49))


def test_items_that_are_augmented_at_random_still_resume(tmp_path):
    class Noisy(Squares):
        def __getitem__(self, number):
            return {"id": number, "noise": random.random()}

    parts = [
        trained_on(ig.IndexedInputGenerator(Noisy(50), batch_size=5), tmp_path, 5) for _ in range(2)
    ]
    assert sorted(parts[0] + parts[1]) == list(range(50))


def test_a_cache_takes_each_item_once_and_keeps_the_order():
    dataset = Squares(2000)
    found = ids(ig.IndexedInputGenerator(dataset, cache=True, num_epochs=3), "train")
    assert found == ids(ig.IndexedInputGenerator(Squares(2000), num_epochs=3), "train")
    assert collections.Counter(dataset.asked)[1234] == 1


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (iter([1]), "use GeneratorInputGenerator"),
        ({"train": [1], "test": [2]}, "If those are splits"),
        ([(1, 2, 3)], "a tuple of 3"),
        ([], "has no examples"),
    ],
)
def test_mistakes_are_explained(dataset, message):
    with pytest.raises((TypeError, ValueError), match=message):
        batches(ig.IndexedInputGenerator(dataset))
