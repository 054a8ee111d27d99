"""The order of examples, taken from `batches`, and training runs that only leave a checkpoint.

Tracing and starting a dataset takes a third of a second, and an Estimator's run twice that. Tests
of order, shards and history can do without. `test_promises.py` holds these to real datasets.
"""

import itertools

import tensorflow as tf

from input_gen.tf.resuming.checkpoints import latest_step


def ids(generator, mode="eval", steps=-1, **options):
    """What `helpers.ids` gives."""
    return [each for batch in id_batches(generator, mode, steps, **options) for each in batch]


def id_batches(generator, mode="eval", steps=-1, **options):
    with generator.batches(mode, **options) as batches:
        return _ids_in(itertools.islice(batches, None if steps < 0 else steps))


def trained_on(generator, folder, steps=None, *, hosts=1, **options):
    """What `helpers.trained_on` gives. The hosts come one after the other, and the chief last."""
    config, found = tf.estimator.RunConfig(model_dir=str(folder)), []
    for host in reversed(range(hosts)):
        input_fn = generator.create_dataset_input_fn("train", **options)
        dataset = input_fn(
            config=config, input_context=tf.distribute.InputContext(hosts, host, hosts)
        )
        own = _ids_in(itertools.islice(dataset.as_numpy_iterator(), steps))
        found += itertools.chain.from_iterable(own)
    save_checkpoint(folder, latest_step(str(folder)) + len(own))
    return found


def save_checkpoint(folder, step):
    saver = tf.compat.v1.train.Saver({"global_step": tf.Variable(step, dtype=tf.int64)})
    saver.save(None, f"{folder}/model.ckpt", step)


def _ids_in(batches):
    return [(batch[0] if isinstance(batch, tuple) else batch)["id"].tolist() for batch in batches]
