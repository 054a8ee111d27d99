import types

import gin
import numpy as np
import pytest

import input_gen as ig
from tests.helpers import DATA_ERRORS, ID_SPEC, id_batches, ids, run_python


@ig.register("test_ranges")
class Ranges(ig.InputGenerator):
    def __init__(self, parts=70, **options):
        super().__init__(**options)
        self.parts, self.opened = parts, []

    def list_parts(self):
        return [range(n * 5, n * 5 + 5) for n in range(self.parts)]

    def count_examples(self, part):
        return len(part)

    def read_examples(self, part):
        self.opened.append(part)
        yield from ({"id": n} for n in part)


def test_gin_reaches_every_subclass_and_scopes_keep_their_own():
    gin.parse_config("""
        InputGenerator.batch_size = 5
        train/InputGenerator.batch_size = 6
        eval/Ranges.batch_size = 7
        Ranges.parts = 2
    """)
    assert ig.ArrayInputGenerator(np.ones(3)).batch_size == ig.create("random").batch_size == 5
    with gin.config_scope("train"):
        in_train = Ranges()
    with gin.config_scope("eval"):
        in_eval = ig.create("test_ranges")
    assert [list(map(len, id_batches(each))) for each in (in_train, in_eval)] == [[6, 4], [7, 3]]


def test_hosts_and_resumed_runs_skip_whole_parts():
    generator = Ranges(batch_size=5, feature_spec=ID_SPEC)
    for options, parts in [({"start_step": 68}, 2), ({"shard": ig.Shard(1, 7)}, 10)]:
        dataset = generator.create_dataset("eval", **options)
        generator.opened.clear()
        assert len(list(dataset)) == len(generator.opened) == parts


def test_a_host_whose_parts_are_all_empty_is_an_error_and_no_hang():
    class Lopsided(ig.InputGenerator):
        def list_parts(self):
            return [[{"id": 1}], []]

        def read_examples(self, part):
            return part

    with pytest.raises(DATA_ERRORS, match="no good example for this host"):
        ids(Lopsided(shuffle=False), "train", 1, shard=ig.Shard(1, 2))
    # When they shuffle, hosts have no parts of their own.
    assert ids(Lopsided(batch_size=2), "train", 1, shard=ig.Shard(1, 2)) == [1, 1]


def test_the_base_class_is_abstract_and_bad_options_are_refused():
    with pytest.raises(TypeError, match="read_examples"):
        ig.InputGenerator()
    for options in (
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"num_epochs": 0},
        {"remainder": "fill"},
        {"cache": "ram://a"},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            Ranges(**options)
    with pytest.raises(ValueError, match="Did you mean 'train'"):
        Ranges().create_dataset("training")


def test_the_registry(tmp_path, monkeypatch, caplog):
    (tmp_path / "plugged.py").write_text(
        "import input_gen\nclass Plugged(input_gen.InputGenerator):\n"
        "    def read_examples(self):\n        yield {'id': 4}\n"
    )
    (tmp_path / "plugged-1.dist-info").mkdir()
    (tmp_path / "plugged-1.dist-info/METADATA").write_text("Name: plugged\nVersion: 1\n")
    (tmp_path / "plugged-1.dist-info/entry_points.txt").write_text(
        "[input_gen.generators]\nbroken = no_such_module:X\nplugged = plugged:Plugged\n"
        "table = plugged:Plugged\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert ids(ig.create("plugged")) == [4]
    assert ig.registered()["table"] is ig.TableInputGenerator and "'table' is taken" in caplog.text
    assert {
        "file_pattern",
        "dataset_map",
        "generator",
        "tfds",
        "array",
        "mixture",
        "random",
        "constant",
    } < set(ig.registered())
    with pytest.raises(ValueError, match="Did you mean 'file_pattern'"):
        ig.create("file_patern")
    with pytest.raises(ValueError, match="taken"):
        ig.register("array")(Ranges)


@pytest.mark.slow
def test_importing_loads_no_estimator_and_defines_no_flags():
    code = """if 1:
        import os, sys, tensorflow as tf
        from absl import flags
        def state():
            heavy = {"tensorflow_estimator", "tensorflow_datasets", "tf_keras"}
            loaded = sys.modules.keys() & heavy
            return set(flags.FLAGS), dict(os.environ), set(vars(tf)), loaded
        before = state()
        import input_gen
        next(iter(input_gen.ArrayInputGenerator([1]).create_dataset("train")))
        assert state() == before and "input_gen_models" not in sys.modules
    """
    run_python(code)


def test_a_models_specs_and_a_generators_own_are_merged_or_found_to_clash():
    tokens = ig.FeatureSpec((None,), "int64")
    model = types.SimpleNamespace(
        feature_spec={"id": tokens.replace(pad_value=-1)},
        label_spec={"label": ig.FeatureSpec((), "int64")},
        preprocess=lambda *batch: batch,
    )
    columns = {"words": [[1], [2, 3]], "label": [0, 1], "coarse": [0, 0]}
    own = ig.ArrayInputGenerator(columns, feature_spec={"id": tokens.replace(name="words")})
    assert ids(own.for_model(model)) == [[1, -1], [2, 3]]
    own.label_keys = "coarse"
    with pytest.raises(
        ig.SpecError, match="label_keys is 'coarse', but the label spec reads 'label'"
    ):
        ids(own.for_model(model))
