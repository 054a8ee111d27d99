"""With `prefetch_to_device`, a model gets the very batches that it gets without."""

import json
import signal
import sys

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import finish, saved_step, wait_until
from tests.training import toy

pytestmark = pytest.mark.by_version

TRAINER = """if 1:
    import json, os, sys, time, numpy as np, tensorflow as tf, input_gen as ig

    folder, replicas, is_broken = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "broken"
    kind = "GPU" if tf.config.list_physical_devices("GPU") else "CPU"
    memory = {"memory_limit": 256} if kind == "GPU" else {}
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices(kind)[0],
        [tf.config.LogicalDeviceConfiguration(**memory)] * replicas)
    api, v1 = ig.load_estimator(), tf.compat.v1

    def model_fn(features, labels, mode):
        # Each replica's batch is seen in what it adds to a checksum of the whole order.
        step = v1.train.get_global_step()
        own = features["id"] * 3 + features["twice"] + tf.cast(labels, tf.int64)
        own += tf.strings.to_number(features["text"], tf.int64)
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        places = tf.range(tf.size(own, tf.int64)) + 1 + 9 * tf.cast(replica, tf.int64)
        value = tf.cast(tf.reduce_sum(own * places), tf.float64)
        tf.add_n([value], name="seen")
        total = v1.get_variable("total", (), tf.float64, v1.zeros_initializer())
        loss = total * value + total * total / 8
        train_op = v1.train.GradientDescentOptimizer(0.5).minimize(loss, step)
        return api.EstimatorSpec(mode, loss=tf.cast(loss, tf.float32), train_op=train_op)

    class Watch(v1.train.SessionRunHook):
        has_aborted = not is_broken

        def begin(self):
            ops = v1.get_default_graph().get_operations()
            self.seen = [op.outputs[0] for op in ops if op.name.endswith("seen")]

        def after_create_session(self, session, coord):
            self.step = int(session.run(v1.train.get_global_step()))

        def before_run(self, context):
            if self.step % 20 == 9 and not self.has_aborted:
                self.has_aborted = True
                raise tf.errors.AbortedError(None, None, "The session is lost.")
            return v1.train.SessionRunArgs(self.seen)

        def after_run(self, context, values):
            with open(folder + ".seen", "a") as file:
                file.write(json.dumps([self.step, values.results]) + "\\n")
            self.step += 1
            time.sleep(float(os.environ.get("PAUSE", 0)))

    ids = np.arange(12 * 60 // 2)
    columns = {"id": ids, "twice": 2 * ids, "text": ids.astype(str)}
    data = ig.ArrayInputGenerator(columns, ids / 1, batch_size=12, num_epochs=2)
    strategy = None
    if replicas > 1:
        strategy = tf.distribute.MirroredStrategy([f"/{kind}:{n}" for n in range(replicas)])
    session = v1.ConfigProto(device_count={kind: replicas}, allow_soft_placement=True)
    config = api.RunConfig(train_distribute=strategy, session_config=session)
    options = {"prefetch_to_device": True, "eval_every_steps": 25} if is_broken else {}
    ig.train_eval(api.Estimator(model_fn, folder, config), data, data, hooks=[Watch()],
                  save_checkpoints_steps=7, **options)
"""


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_run_that_is_broken_in_every_way_sees_the_batches_of_a_whole_one(
    tmp_path, fork, replicas
):
    def start(name, **environment):
        return fork(sys.executable, "-c", TRAINER, tmp_path / name, replicas, name, **environment)

    def seen(name):
        path = tmp_path / f"{name}.seen"
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    whole = start("whole")
    for number, step in [(signal.SIGKILL, 16), (signal.SIGTERM, 36)]:
        process = start("broken", PAUSE="0.03")
        wait_until(lambda step=step: step in dict(seen("broken")), process)
        process.send_signal(number)
        assert process.wait(120) == -number, process.log.read_text()
    assert saved_step(tmp_path / "broken") < 60
    finish(whole, start("broken"))

    wanted = dict(seen("whole"))
    assert list(wanted) == list(range(60)) and len(wanted[0]) == replicas
    assert len(seen("broken")) > 60 and dict(seen("broken")) == wanted
    assert [batch for _, batch in seen("broken")] == [wanted[step] for step, _ in seen("broken")]
    totals = [tf.train.load_variable(str(tmp_path / x), "total") for x in ("whole", "broken")]
    assert totals[0] == totals[1] != 0


def of_every_kind(*, drops):
    def batch(ids):
        lists = tf.ragged.range(ids % 3)
        features = {
            "id": ids,
            "more": {"negative": -ids, "fewer": ids[:2], "float": ids / 2, "is_odd": ids % 2 > 0},
            "images": (tf.cast(ids, tf.uint8)[:, None, None] * tf.ones([2, 2], tf.uint8),) * 2,
            "padded": lists.to_tensor(),
            "ragged": lists,
            "sparse": lists.to_sparse(),
            "text": tf.strings.as_string(ids),
            "scalar": ids[0],
        }
        return features, ids * 10

    return lambda: tf.data.Dataset.range(11).batch(4, drops).map(batch)


def as_lists(value):
    return [np.asarray(leaf).tolist() for leaf in tf.nest.flatten(value, expand_composites=True)]


@pytest.mark.parametrize("drops", [True, False])
def test_every_kind_of_tensor_arrives_and_the_last_batch_too(tmp_path, drops):
    seen, built = [], []

    class Watch(tf.estimator.SessionRunHook):
        def before_run(self, _):
            return tf.estimator.SessionRunArgs(tf.nest.flatten(built[0], expand_composites=True))

        def after_run(self, _, values):
            seen.append(as_lists(values.results))

    def model_fn(features, labels, mode):
        built.append((features, labels))
        step = tf.compat.v1.train.get_global_step().assign_add(1)
        return tf.estimator.EstimatorSpec(mode, loss=tf.zeros([]), train_op=step)

    input_fn = of_every_kind(drops=drops)
    ig.train_eval(model_fn, input_fn, model_dir=tmp_path, hooks=[Watch()], prefetch_to_device=True)
    assert seen == [as_lists(batch) for batch in input_fn()]
    specs = tf.nest.map_structure(tf.type_spec_from_value, built[0])
    assert specs == input_fn().element_spec
    (op,) = (x for x in built[0][1].graph.get_operations() if x.type == "IteratorGetNext")
    assert len(op.outputs) == (9 if drops else 11)  # Of 13 tensors, six travel as two.


def test_a_hook_that_takes_a_batch_of_its_own_does_not_block(tmp_path):
    seen = []

    class Peeks(tf.estimator.SessionRunHook):
        def after_create_session(self, session, coord):
            seen.extend(session.run(self.labels).tolist() for _ in range(3))

    def model_fn(features, labels, mode):
        hook.labels = labels
        return toy.Line().model_fn(features, labels, mode)

    hook, data = Peeks(), toy.data(batch_size=4, shuffle=False)
    options = {"max_steps": 2, "hooks": [hook], "prefetch_to_device": True}
    ig.train_eval(model_fn, data, model_dir=tmp_path, **options)
    assert seen == toy.TARGETS[:12].reshape(3, 4).tolist() and saved_step(tmp_path) == 2


def test_a_fault_in_the_data_keeps_its_words_and_tensors_are_refused(tmp_path):
    rows = [({"x": [n, 0.0, 0.0] if n != 5000 else [1.0]}, 0.0) for n in range(6000)]
    data = ig.GeneratorInputGenerator(lambda: rows, shuffle=False, batch_size=500, num_epochs=1)
    with pytest.raises(ig.DataError, match="example 5000"):
        ig.train_eval(toy.Line(), data, model_dir=tmp_path / "a", prefetch_to_device=True)
    with pytest.raises(TypeError, match="returns a tf.data.Dataset"):
        tensors = lambda: ({"x": tf.ones([2, 3])}, tf.ones([2]))  # noqa: E731
        ig.train_eval(toy.Line(), tensors, model_dir=tmp_path / "b", prefetch_to_device=True)
