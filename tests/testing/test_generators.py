import itertools
import random

import numpy as np
import pytest

import input_gen as ig
from input_gen.testing import check_generator
from tests.helpers import ID_SPEC, add_noise, write_ids

NUMBERS = [{"id": n} for n in range(23)]
IMAGE = {
    "x": ig.FeatureSpec((4, 4, 3), "float32", fit=ig.RandomResizedCrop()),
    "y": ig.FeatureSpec((None,), "float32"),
}


class InParts(ig.InputGenerator):
    def list_parts(self):
        return [NUMBERS[:9], [], NUMBERS[9:]]

    def read_examples(self, part):
        return iter(part)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "file_pattern",
        "dataset_map",
        "generator",
        "array",
        "mixture",
        "random",
        "constant",
        "subclass",
    ],
)
def test_the_backends_keep_the_promises(tmp_path, name):
    pattern, options = (
        write_ids(tmp_path, [9, 0, 14]),
        {"feature_spec": ID_SPEC, "preprocess_fn": add_noise},
    )
    members = {
        "a": ig.FilePatternInputGenerator(pattern),
        "b": ig.GeneratorInputGenerator(lambda: NUMBERS),
    }
    makers = {
        "file_pattern": lambda: ig.FilePatternInputGenerator(pattern, **options),
        "dataset_map": lambda: ig.DatasetMapInputGenerator({"a": pattern}, **options),
        "generator": lambda: ig.GeneratorInputGenerator(
            lambda shard: NUMBERS[shard.index :: shard.count], **options
        ),
        "array": lambda: ig.ArrayInputGenerator({"id": np.arange(23)}, **options),
        "mixture": lambda: ig.MixtureInputGenerator(members, **options),
        "random": lambda: ig.RandomInputGenerator(size=23, feature_spec=IMAGE),
        "constant": lambda: ig.ConstantInputGenerator(1, size=23, **options),
        "subclass": lambda: InParts(cache=True, **options),
    }
    check_generator(makers[name])


class WrongType(ig.InputGenerator):
    def read_examples(self):
        return [*NUMBERS, {"id": 0.5}]


class Unseeded(ig.InputGenerator):
    def read_examples(self):
        return random.SystemRandom().sample(NUMBERS, len(NUMBERS))


class Miscounts(InParts):
    def num_examples(self, mode):
        return 24


class Drifts(ig.InputGenerator):
    """In training, each reading of one object goes on from where the last one stopped."""

    def __init__(self):
        super().__init__()
        self.passes = itertools.count()

    def read_examples(self, mode):
        yield from NUMBERS
        yield {"id": 100 + (next(self.passes) if mode == "train" else 0)}


class IgnoresItsShard(ig.InputGenerator):
    def read_examples(self, shard):
        return NUMBERS


class IgnoresTheStart(InParts):
    def batches(self, mode, *, shard=None, start_step=0):
        return super().batches(mode, shard=shard)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (WrongType, r"5 \(checked\).*0.5"),
        (Unseeded, r"2 \(reproducible\)"),
        (Miscounts, r"1 \(modes\).*says 24"),
        (Drifts, r"2 \(reproducible epochs\).*each example once"),
        (IgnoresItsShard, r"3 \(sharded\).*46 examples too many"),
        (IgnoresTheStart, r"4 \(resumable\).*start_step=1"),
    ],
)
def test_each_check_can_fail(broken, message):
    with pytest.raises(AssertionError, match=f"Promise {message}"):
        check_generator(broken)
