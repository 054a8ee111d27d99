"""Prints what the names of `tf.contrib` do that input-gen has written itself, and all signatures.

Its argument is a file with the paths within `tf.contrib`.
"""

import functools
import inspect
import json
import sys
import tempfile

import numpy as np
import tensorflow as tf
from tensorflow.python.util import tf_decorator

contrib, found = tf.contrib, {}


def signature(target):
    if not callable(target):
        return None
    target = tf_decorator.unwrap(target)[1]
    target = tf_decorator.unwrap(target.__init__)[1] if inspect.isclass(target) else target
    plain = (int, float, str, type(None))
    return [
        [x.name, x.default if isinstance(x.default, plain) else "?"]
        for x in inspect.signature(target).parameters.values()
        if x.name != "self" and x.kind == x.POSITIONAL_OR_KEYWORD
    ]


def outcome(work):
    try:
        return work()
    except (AttributeError, KeyError, ValueError) as error:
        return "AttributeError" if isinstance(error, AttributeError) else type(error).__name__


def of_path(path):
    return signature(functools.reduce(getattr, path.split("."), contrib))


with open(sys.argv[1]) as file:
    found["signatures"] = {x: outcome(functools.partial(of_path, x)) for x in file.read().split()}


def hparams():
    return contrib.training.HParams(n=1, rate=0.5, on=False, name="a", sizes=[1, 2], none=None)


texts = "n=3,rate=2 on=1 on=True,name=x.y sizes=[4,5,6] sizes=3 n=[1] n=1.5 n=1,n=2 other=1 n on=no"
texts = [*texts.split(), "sizes[0]=5", "sizes=[1 2], n = 4", "name=", "rate=-1e-3,", "sizes=[]"]
found["parse"] = [outcome(lambda x=x: hparams().parse(x).values()) for x in texts]
changes = [("rate", 2), ("n", 2.0), ("n", True), ("on", 1), ("name", 3), ("none", "x"), ("x", 1)]
found["set"] = [outcome(lambda x=x: str(hparams().override_from_dict(dict([x])))) for x in changes]
found["get"] = [outcome(lambda x=x: hparams().get(*x)) for x in changes]
found["text"] = [repr(hparams()), hparams().parse_json('{"n": 7}').to_json(sort_keys=True)]
found["indexed"] = contrib.training.parse_values("a[1]=2,a[3]=4,b=1", {"a": int}, True)


def trained(make, is_resource, how):
    with tf.Graph().as_default(), tf.Session() as session:
        start = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
        dense, rows = (
            tf.get_variable(x, initializer=start, use_resource=is_resource) for x in "dr"
        )
        ids = tf.placeholder(tf.int32, [None])
        # It is linear, as 1.15 leaves it to chance whether a gradient sees the decayed weights.
        loss = tf.reduce_sum(dense * start) + tf.reduce_sum(tf.gather(rows, ids) * [2.0, -3])
        loss *= tf.to_float(tf.reduce_sum(ids) ** 2 - 2)
        optimizer = make()
        step = how(optimizer, loss, dense)
        session.run([dense.initializer, rows.initializer])
        session.run(tf.global_variables_initializer())
        for some in ([0, 0, 1], [1], [2]):
            session.run(step, {ids: some})
        saver = getattr(optimizer, "swapping_saver", tf.train.Saver)()
        with tempfile.TemporaryDirectory() as folder:
            reader = contrib.framework.load_checkpoint(
                filepattern=saver.save(session, folder + "/a")
            )
            return {x: reader.get_tensor(x).tolist() for x in reader.get_variable_to_shape_map()}


opt, descent = contrib.opt, functools.partial(tf.train.GradientDescentOptimizer, 0.01)
extended = opt.extend_with_decoupled_weight_decay(tf.train.AdagradOptimizer)
makers = {
    "lazy": lambda: opt.LazyAdamOptimizer(0.1),
    "adamw": lambda: opt.AdamWOptimizer(0.1),
    "momentumw": lambda: opt.MomentumWOptimizer(0.1, 0.01, 0.9),
    "extended": lambda: extended(0.1, learning_rate=0.1),
    "average": lambda: opt.MovingAverageOptimizer(descent(), 0.5),
    "clipped": lambda: contrib.estimator.clip_gradients_by_norm(descent(), 1.0),
}
for name, make in makers.items():
    found[name] = [trained(make, x, lambda o, loss, _: o.minimize(loss)) for x in (False, True)]
found["chosen decay"] = [
    trained(makers["adamw"], True, how)
    for how in (
        lambda o, loss, x: o.minimize(loss, decay_var_list=[x]),
        lambda o, loss, x: o.apply_gradients(o.compute_gradients(loss), decay_var_list=[x]),
    )
]

with tf.Graph().as_default(), tf.Session() as session:
    logits, labels = tf.constant([[1.0, 2, 3], [0, 1, 0]]), tf.constant([[1], [0]])
    heads = [
        (contrib.estimator.multi_class_head(3), logits),
        (contrib.estimator.binary_classification_head(), logits[:, :1]),
        (contrib.estimator.regression_head(), logits[:, 2:]),
    ]
    values = [head.create_estimator_spec({}, "eval", x, labels).loss for head, x in heads]
    pairs = contrib.lookup.KeyValueTensorInitializer(["a"], [5])
    table = contrib.lookup.HashTable(pairs, -1, "shared")
    sparse = tf.SparseTensor([[0, 0], [0, 1]], tf.constant([0, 1], tf.int64), [2, 2])
    values += [
        table.lookup(tf.constant(["a", "b"])),
        contrib.lookup.string_to_index(tf.constant(["b", "z"]), ["a", "b"]),
        tf.strings.length(
            contrib.lookup.index_to_string(tf.constant([1, 9], tf.int64), ["a", "b"])
        ),
        contrib.layers.safe_embedding_lookup_sparse(logits, sparse),
        contrib.metrics.confusion_matrix([0, 1], [1, 1]),
    ]
    data = tf.data.Dataset.range(5).apply(contrib.data.batch_and_drop_remainder(2))
    values.append(data.reduce(np.int64(0), lambda total, x: total + tf.reduce_sum(x)))
    table.init.run()
    tf.tables_initializer().run()
    found["values"] = [each.tolist() for each in session.run(values)]
print(json.dumps(found))
