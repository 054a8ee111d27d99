import gc
import itertools

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import DATA_ERRORS, ID_SPEC, batches, gradient, id_batches, ids, png, run_python


def test_specs_come_from_the_first_example():
    generator = ig.GeneratorInputGenerator(
        lambda: iter([({"x": [0.5, 1], "s": {"t": "a"}}, np.uint8(3))])
    )
    assert generator.create_dataset("eval").element_spec == (
        {"x": tf.TensorSpec([None, 2], tf.float32), "s": {"t": tf.TensorSpec([None], tf.string)}},
        tf.TensorSpec([None], tf.int64),
    )
    assert generator.num_examples("eval") is None


@pytest.mark.parametrize("batched", [False, True])
def test_one_buffer_that_is_refilled(batched):
    def examples():
        buffer = np.zeros([1] if batched else [], np.int64)
        for n in range(50):
            buffer[...] = n
            yield {"id": buffer}

    assert ids(ig.GeneratorInputGenerator(examples, batched=batched)) == list(range(50))


def test_batches_of_any_size_are_cut_anew():
    def examples():
        yield from (
            {"id": np.arange(*span), "x": [[1] * n for n in range(*span)]}
            for span in [(0, 5), (5, 5), (5, 7)]
        )

    for specs in (ID_SPEC, {**ID_SPEC, "x": ig.FeatureSpec((None,), "int64")}):
        generator = ig.GeneratorInputGenerator(
            examples, batched=True, batch_size=3, feature_spec=specs
        )
        assert id_batches(generator) == [[0, 1, 2], [3, 4, 5], [6]]


def test_an_endless_generator_resumes_by_replay():
    generator = ig.GeneratorInputGenerator(
        lambda: ({"id": n} for n in itertools.count()), shuffle_buffer_size=50
    )
    assert id_batches(generator, "train", 2, start_step=3) == id_batches(generator, "train", 5)[3:]


def test_mode_shard_and_seed_are_given_on_request():
    def examples(mode, shard, seed):
        yield {"id": seed, "mode": mode, "host": shard.index}

    generator = ig.GeneratorInputGenerator(examples, batch_size=3)
    (first,), (again,) = (batches(generator, "train", 1, shard=ig.Shard(1, 2)) for _ in range(2))
    assert set(first["mode"]) == {b"train"} and set(first["host"]) == {1}
    assert len(set(first["id"])) == 3 and first["id"].tolist() == again["id"].tolist()


def test_paired_generators_must_be_equally_long():
    def paired(labels):
        return ig.GeneratorInputGenerator(
            (lambda: ({"id": n} for n in range(4)), lambda: range(labels))
        )

    assert batches(paired(4))[0][1].tolist() == ids(paired(0), "predict") == [0, 1, 2, 3]
    with pytest.raises(DATA_ERRORS, match="labels ended after 3"):
        batches(paired(3))


def test_encoded_images_are_decoded_and_checked():
    specs = {"x": ig.FeatureSpec((4, 4, 3), "uint8", data_format="png")}
    images = [png(gradient(4, 4))] * 2
    generator = ig.GeneratorInputGenerator(
        lambda: ({"x": each} for each in images), feature_spec=specs
    )
    assert (batches(generator)[0]["x"] == gradient(4, 4)).all()
    images.append(images[0][:40])
    with pytest.raises(DATA_ERRORS, match="example 2: feature 'x' .* cut off"):
        batches(generator)


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"id": 0.5}, "holds 0.5"),
        ({"di": 1}, "is missing. The keys there are 'di'"),
        ({"id": [0, 1]}, "has shape"),
    ],
)
def test_a_late_mismatch_names_the_example(late, message):
    generator = ig.GeneratorInputGenerator(lambda: iter([{"id": 1}] * 2000 + [late]))
    with pytest.raises(DATA_ERRORS, match=f"example 2000: feature 'id' {message}"):
        batches(generator)


def test_an_exception_keeps_the_users_traceback():
    def my_examples():
        yield {"id": 1}
        raise KeyError("my own mistake")

    with pytest.raises(tf.errors.OpError, match=r'(?s)in my_examples\s+raise KeyError\("my own'):
        batches(ig.GeneratorInputGenerator(my_examples))


def test_what_cannot_start_again_is_refused():
    spent = ({"id": n} for n in range(3))
    with pytest.raises(TypeError, match="runs only once"):
        ig.GeneratorInputGenerator(spent)
    with pytest.raises(ig.DataError, match="same iterator"):
        batches(ig.GeneratorInputGenerator(lambda: spent))
    with pytest.raises(DATA_ERRORS, match="start afresh"):
        batches(ig.GeneratorInputGenerator(lambda: (each for each in spent)), "train", 1)
    with pytest.raises(ig.DataError, match="no examples"):
        batches(ig.GeneratorInputGenerator(lambda: iter([])))


@pytest.mark.slow
def test_a_process_ends_cleanly_in_the_middle_of_a_stream():
    code = """if 1:
        import itertools, numpy as np, input_gen as ig
        endless = ig.GeneratorInputGenerator(lambda: ({"id": n} for n in itertools.count()))
        array = ig.ArrayInputGenerator(np.ones((9999, 999)))
        streams = [iter(x.create_dataset("train")) for x in (endless, array)]
        print(len([next(each) for each in streams]))
    """
    assert run_python(code).stdout == "2\n"


def test_an_optional_value_that_comes_only_later_is_found():
    optional = ig.FeatureSpec((), "int64", default=-1)
    generator = ig.GeneratorInputGenerator(
        lambda: [{"id": 0}, {"id": 1, "years": 30, "y": 5}],
        feature_spec={**ID_SPEC, "age": optional.replace(name="years")},
        label_spec={"y": optional},
    )
    ((features, labels),) = batches(generator)
    assert (features["age"].tolist(), labels["y"].tolist()) == ([-1, 30], [-1, 5])


def test_parts_of_batches_are_counted_in_examples():
    class InBatches(ig.GeneratorInputGenerator):
        def list_parts(self):
            return [0, 10]

        def read_examples(self, part):
            return [{"id": np.arange(5) + part + start} for start in (0, 5)]

    generator = InBatches(batched=True, batch_size=6)
    assert generator.num_examples("eval") == 20
    assert ids(generator, start_step=2) == list(range(12, 20))


def test_a_generator_that_is_left_unfinished_is_closed():
    opened = []

    def examples():
        opened.append(1)
        try:
            yield from ({"id": n} for n in itertools.count())
        finally:
            opened.pop()

    generator = ig.GeneratorInputGenerator(examples, feature_spec=ID_SPEC)
    stream = iter(generator.create_dataset("eval"))
    assert next(stream)["id"].numpy().tolist() == list(range(32))
    gc.collect()
    assert opened
    del stream
    # TensorFlow lets go of NumPy's arrays at its next call into Python.
    assert ids(ig.ArrayInputGenerator({"id": [1]})) == [1]
    assert not opened


def test_the_op_that_slows_down_malloc_is_not_used():
    with tf.Graph().as_default() as graph:
        ig.GeneratorInputGenerator(lambda: [{"id": 1}]).create_dataset("train")
    functions = graph.as_graph_def().library.function
    ops = {node.op for function in functions for node in function.node_def}
    assert "PyFunc" in ops and "GeneratorDataset" not in ops
