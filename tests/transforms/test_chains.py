"""Chains of transforms against a plain Python model, for any files, hosts and start."""

import collections
import itertools
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import assume, example, given
from hypothesis import strategies as st

import input_gen as ig
from tests.helpers import batches, few, finish, saved_step, wait_until, write

SPECS = {
    "id": ig.FeatureSpec((), "int64"),
    "tokens": ig.FeatureSpec((None,), "int64", layout="ragged"),
}
ROOM, BOUNDARIES = 24, [3, 6]


def share_of(key):
    bits = tf.fingerprint([str(key)]).numpy().view("<u8").item()
    return bits / 2**64


def halves(features, labels):
    tokens = features["tokens"]
    both = tf.RaggedTensor.from_row_splits(tokens, [0, len(tokens) // 2, len(tokens)])
    return {"id": features["id"] * 2 + [0, 1], "tokens": both}, labels


def in_halves(key, tokens):
    return [(2 * key, tokens[: len(tokens) // 2]), (2 * key + 1, tokens[len(tokens) // 2 :])]


# Each transform, and what it makes of one example: an id and a tuple of tokens.
STEPS = {
    "filter": (ig.Filter(lambda x, _: x["id"] % 3 != 1), lambda n, t: [(n, t)] * (n % 3 != 1)),
    "long": (
        ig.Filter(lambda x, _: x["tokens"].row_lengths() != 4),
        lambda n, t: [(n, t)] * (len(t) != 4),
    ),
    "split": (ig.Split("id", 0.1, 0.9), lambda n, t: [(n, t)] * (0.1 <= share_of(n) < 0.9)),
    "sample": (ig.Sample("id", {2: 0, 5: 1}), lambda n, t: [(n, t)] * (n != 2)),
    "map": (
        ig.Map(lambda x, y: ({**x, "tokens": tf.concat([x["tokens"] + 1, [7]], 0)}, y)),
        lambda n, t: [(n, (*(each + 1 for each in t), 7))],
    ),
    "flat_map": (ig.FlatMap(halves), in_halves),
}
WINDOWS = (ig.Windows(2, 2), lambda n, t: [(n, t[at : at + 2]) for at in range(0, len(t) - 1, 2)])


def stored(sizes):
    random, numbers = np.random.default_rng(len(sizes)), itertools.count()
    return [
        [
            (next(numbers), tuple(random.integers(1, 999, random.integers(2, 12)).tolist()))
            for _ in range(size)
        ]
        for size in sizes
    ]


def make(kind, files, folder, **options):
    options = {"feature_spec": SPECS, **options}
    rows = [[{"id": key, "tokens": list(tokens)} for key, tokens in each] for each in files]
    if kind == "indexed":
        return ig.IndexedInputGenerator([row for each in rows for row in each], **options)
    if kind == "python":

        class Parts(ig.InputGenerator):
            def list_parts(self):
                return range(len(rows))

            def read_examples(self, part):
                return iter(rows[part])

        return Parts(**options)
    for number, each in enumerate(rows):
        if kind == "parquet":
            pq.write_table(pa.Table.from_pylist(each), f"{folder}/{number}.parquet")
        else:
            write(f"{folder}/{number}.tfrecord", each, "GZIP" * (kind == "gzip"))
    backend = ig.TableInputGenerator if kind == "parquet" else ig.FilePatternInputGenerator
    return backend(f"{folder}/*", **options)


def rows_in(batch):
    """Each row, as the examples that it holds."""
    if "tokens_segment_ids" in batch:
        pairs = zip(batch["tokens"].numpy(), batch["tokens_segment_ids"].numpy(), strict=True)
        return [[tuple(x[ids == n].tolist()) for n in range(1, ids.max() + 1)] for x, ids in pairs]
    tokens = batch["tokens"]
    lists = tokens.to_list() if isinstance(tokens, tf.RaggedTensor) else tokens.numpy().tolist()
    return [
        [(key, tuple(own))] for key, own in zip(batch["id"].numpy().tolist(), lists, strict=True)
    ]


def stream(generator, mode, **options):
    return [rows_in(batch) for batch in generator.create_dataset(mode, **options)]


def flat(found):
    return [each for batch in found for row in batch for each in row]


@pytest.mark.slow
@few
@given(
    kind=st.sampled_from(["records", "gzip", "parquet", "indexed", "python"]),
    sizes=st.lists(st.integers(8, 60), min_size=1, max_size=5),
    names=st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=3),
    ending=st.sampled_from(["plain", "windows", "pack", "bucket", "tokens"]),
    hosts=st.integers(1, 3),
    start=st.floats(0, 1),
    window=st.sampled_from([None, 16]),
)
@example(
    kind="records",
    sizes=[50, 9],
    names=["split", "flat_map", "long"],
    ending="pack",
    hosts=2,
    start=0.6,
    window=16,
)
@example(
    kind="gzip",
    sizes=[50, 9, 20],
    names=["sample", "map"],
    ending="tokens",
    hosts=2,
    start=0.6,
    window=None,
)
def test_any_chain_keeps_the_promises(kind, sizes, names, ending, hosts, start, window):
    files, steps = (
        stored(sizes),
        [STEPS[name] for name in names] + [WINDOWS] * (ending == "windows"),
    )
    transforms, wanted = [each for each, _ in steps], {}
    for mode in ("train", "eval"):
        examples = [each for file in files for each in file]
        for _, model in (each for each in steps if mode in each[0].modes):
            examples = [made for each in examples for made in model(*each)]
        wanted[mode] = (
            [tokens for _, tokens in examples if tokens] if ending == "pack" else examples
        )
    if ending == "pack":
        transforms.append(ig.Map(lambda x, y: ({"tokens": x["tokens"]}, y)))
    batching = {
        "pack": ig.Pack(ROOM),
        "bucket": ig.Bucket("tokens", BOUNDARIES),
        "tokens": ig.Bucket("tokens", BOUNDARIES, tokens_per_batch=ROOM),
    }.get(ending)
    assume(min(map(len, wanted.values())) >= 4 * hosts)

    with tempfile.TemporaryDirectory() as folder:
        options = {"transforms": transforms, "batching": batching, "shuffle_buffer_size": window}
        generator = make(kind, files, folder, batch_size=3, num_epochs=2, **options)
        shards = [ig.Shard(index, hosts) for index in range(hosts)]
        evaluated = [stream(generator, "eval", shard=shard) for shard in shards]
        trained = [stream(generator, "train", shard=shard) for shard in shards]
        step = int(start * len(trained[-1]))
        assert stream(generator, "train", shard=shards[-1], start_step=step) == trained[-1][step:]

    found = [each for shard in evaluated for each in flat(shard)]
    assert sorted(found) == sorted(wanted["eval"])
    assert found == wanted["eval"] or hosts > 1 or batching
    found = [each for shard in trained for each in flat(shard)]
    assert collections.Counter(found) == collections.Counter(wanted["train"] * 2)
    if ending == "tokens":
        sizes = [(len(x), max(len(row[0][1]) for row in x)) for shard in trained for x in shard]
        assert all(rows * longest <= ROOM for rows, longest in sizes)
    else:
        assert all(len(batch) == 3 for shard in trained for batch in shard[:-1])
        rows = [sum(map(len, shard)) for shard in trained]
        assert max(rows) - min(rows) <= 1
    for batch in itertools.chain(*evaluated) if isinstance(batching, ig.Bucket) else ():
        assert len({np.searchsorted(BOUNDARIES, len(row[0][1]), "right") for row in batch}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"transforms": [STEPS["filter"][0], STEPS["flat_map"][0]]},
        {
            "transforms": [ig.Map(lambda x, y: ({"tokens": x["tokens"]}, y))],
            "batching": ig.Pack(ROOM),
        },
        {"batching": ig.Bucket("tokens", BOUNDARIES)},
        {"batching": ig.Bucket("tokens", BOUNDARIES, tokens_per_batch=ROOM)},
    ],
    ids=["flat_map", "pack", "bucket", "tokens"],
)
def test_a_late_step_is_reached_without_replaying(tmp_path, options, caplog):
    """Replaying ten million steps would outlast any test."""
    generator = make("records", stored([40, 40]), tmp_path, batch_size=4, **options)

    def from_step(step, count):
        return list(map(rows_in, generator.create_dataset("train", start_step=step).take(count)))

    assert from_step(10**7, 3)[2:] == from_step(10**7 + 2, 1)
    assert from_step(0, 3000)[2990:] == from_step(2990, 10)
    assert "replayed" not in caplog.text


@pytest.mark.slow
def test_a_step_has_the_same_examples_on_any_host_count(tmp_path):
    options = {"transforms": [STEPS["filter"][0], STEPS["flat_map"][0]]}
    generator = make("records", stored([90, 70]), tmp_path, **options)

    def step(hosts):
        generator.batch_size = 8 // hosts
        shards = [{"shard": ig.Shard(index, hosts), "start_step": 40} for index in range(hosts)]
        return sorted(
            flat([rows_in(next(iter(generator.create_dataset("train", **x)))) for x in shards])
        )

    assert step(1) == step(4)


@pytest.mark.slow
def test_padded_hosts_take_equally_many_batches(tmp_path):
    files = stored([70, 11])
    for mode, tokens in [("eval", None), ("train", ROOM)]:
        bucket = ig.Bucket("tokens", BOUNDARIES, tokens_per_batch=tokens)
        options = {"batching": bucket, "remainder": "pad", "num_epochs": 1, "batch_size": 4}
        generator = make("records", files, tmp_path, transforms=[STEPS["long"][0]], **options)
        shards = [list(generator.create_dataset(mode, shard=ig.Shard(n, 3))) for n in range(3)]
        assert len(set(map(len, shards))) == 1
        real = [x["id"].numpy()[x["example_mask"].numpy() > 0] for shard in shards for x in shard]
        assert sorted(np.concatenate(real)) == [n for x in files for n, own in x if len(own) != 4]


@pytest.mark.slow
def test_counts_that_a_seed_decides_are_replayed_and_that_is_said(tmp_path, caplog):
    def draw(features, labels, seed):
        return {**features, "draw": tf.random.stateless_uniform([], seed)}, labels

    def only_if(key):
        keep = ig.Filter(lambda x, _: tf.cast(x[key], tf.float32) % 2 < 0.5)
        return make(
            "records", stored([60]), tmp_path, transforms=[ig.Map(draw), keep], batch_size=4
        )

    def draws(generator, step, count):
        return [
            x["draw"].numpy().tolist()
            for x in generator.create_dataset("train", start_step=step).take(count)
        ]

    assert draws(only_if("id"), 0, 30)[25:] == draws(only_if("id"), 25, 5)
    assert "replayed" not in caplog.text
    assert draws(only_if("draw"), 0, 30)[25:] == draws(only_if("draw"), 25, 5)
    assert "replayed from its beginning, past 100 examples" in caplog.text
    assert only_if("draw").num_examples("train") is None


def test_a_generator_without_parts_is_replayed(caplog):
    def endless():
        yield from ({"id": n} for n in itertools.count())

    generator = ig.GeneratorInputGenerator(endless, transforms=[STEPS["filter"][0]], shuffle=False)
    (batch,) = batches(generator, "train", 1, start_step=3)
    assert batch["id"].tolist() == [n for n in range(200) if n % 3 != 1][96:128]
    assert "replayed" in caplog.text


@pytest.mark.slow
def test_counts_are_stored_unless_a_function_gave_them(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    write(tmp_path / "data" / "0", ({"id": n, "filling": bytes(5000)} for n in range(1000)))

    def count(transform):
        specs = {"id": SPECS["id"]}
        data = ig.FilePatternInputGenerator(
            tmp_path / "data", feature_spec=specs, transforms=[transform]
        )
        batches(data, "train", 1, start_step=50)
        return data.num_examples("eval"), len(list(tmp_path.glob("cache/input-gen/kept/*")))

    assert [count(ig.Filter(lambda x, _, n=n: x["id"] < n)) for n in (10, 20)] == [(10, 0), (20, 0)]
    for stop in (0.5, 0.5, 0.7):
        found, files = count(ig.Split("id", 0, stop))
        assert found == sum(share_of(n) < stop for n in range(1000))
        assert files == (2 if stop == 0.5 else 4)


TRAINER = """if 1:
    import sys, time, tensorflow as tf, input_gen as ig

    class Model(ig.Model):
        def network(self):
            keys = ("tokens", "tokens_positions")
            inputs = {key: tf.keras.Input([24], dtype="int64") for key in keys}
            embedded = [tf.keras.layers.Embedding(1000, 4)(each) for each in inputs.values()]
            return tf.keras.Model(inputs, tf.keras.layers.Dense(1)(sum(embedded))[..., 0])

        def preprocess(self, features, labels):
            return features, tf.cast(features.pop("tokens_segment_ids"), tf.float32)

        def loss(self, outputs, labels):
            return tf.reduce_mean((outputs - labels) ** 2, axis=1)

    data = ig.FilePatternInputGenerator(
        sys.argv[1], feature_spec={"tokens": ig.FeatureSpec((None,), "int64")}, batch_size=4,
        transforms=[ig.Filter(lambda x, _: x["tokens"][:, 0] > 99)], batching=ig.Pack(24),
    )

    class Slow(tf.compat.v1.train.SessionRunHook):
        def after_run(self, *_):
            time.sleep(float(sys.argv[3]))

    options = {"max_steps": 400, "save_checkpoints_steps": 30, "hooks": [Slow()]}
    ig.train_eval(Model(), data, model_dir=sys.argv[2], deterministic=True, **options)
"""


@pytest.mark.slow
def test_a_packed_run_that_is_killed_three_times_ends_with_the_same_weights(tmp_path, fork):
    (tmp_path / "data").mkdir()
    make("records", stored([300, 200]), tmp_path / "data")

    def start(name, pause):
        args = (tmp_path / "data", tmp_path / name, pause)
        return fork(sys.executable, "-c", TRAINER, *args)

    whole = start("whole", 0)
    for _ in range(3):
        reached, process = saved_step(tmp_path / "broken"), start("broken", 0.02)
        wait_until(lambda at=reached: saved_step(tmp_path / "broken") > max(at, 0), process)
        process.kill()
        process.wait()
    assert saved_step(tmp_path / "broken") < 400
    finish(whole, start("broken", 0))
    one, other = (tf.train.load_checkpoint(str(tmp_path / name)) for name in ("whole", "broken"))
    assert one.get_tensor("global_step") == 400
    for name in one.get_variable_to_shape_map():
        np.testing.assert_array_equal(one.get_tensor(name), other.get_tensor(name))
