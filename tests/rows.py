"""The order of examples, taken from the NumPy rows, and training runs that only leave a checkpoint.

Tracing and starting a dataset takes a third of a second, and an Estimator's run twice that. Tests
of order, shards and history need neither. `test_promises.py` holds these helpers to real datasets.
"""

import itertools
import math
from unittest import mock

import tensorflow as tf

import input_gen as ig
from input_gen.columns.handover import as_block, feedable
from input_gen.pipeline.checkpoints import latest_step
from input_gen.pipeline.job import BEGINNING
from input_gen.pipeline.read import InLanes, OwnShare
from input_gen.pipeline.stages import build
from input_gen.runtime.graphs import compile_op
from input_gen.runtime.site import Site
from input_gen.sources.decoder import no_seed


def ids(generator, mode="eval", steps=-1, **options):
    """What `helpers.ids` gives."""
    return _ids_of(lambda: generator.create_dataset(mode, **options), steps)[0]


def id_batches(generator, mode="eval", steps=-1, **options):
    found, size = _ids_of(lambda: generator.create_dataset(mode, **options), steps)
    return [found[start : start + size] for start in range(0, len(found), size)]


def trained_on(generator, folder, steps=None, *, hosts=1, **options):
    """What `helpers.trained_on` gives. The hosts come one after the other, and the chief last."""
    config, found = tf.estimator.RunConfig(model_dir=str(folder)), []
    for host in reversed(range(hosts)):
        input_fn = generator.create_dataset_input_fn("train", **options)
        context = tf.distribute.InputContext(hosts, host, hosts)
        own, size = _ids_of(
            lambda: input_fn(config=config, input_context=context),  # noqa: B023
            -1 if steps is None else steps,
        )
        found += own
    save_checkpoint(folder, latest_step(str(folder)) + math.ceil(len(own) / size))
    return found


def save_checkpoint(folder, step):
    saver = tf.compat.v1.train.Saver({"global_step": tf.Variable(step, dtype=tf.int64)})
    saver.save(None, f"{folder}/model.ckpt", step)


def _ids_of(make_dataset, steps):
    """The ids in so many batches, and the batch size."""
    with mock.patch.object(ig.generator, "build", lambda job, start=BEGINNING: (job, start)):
        job, start = make_dataset()
    size = job.placement.batch_size
    assert job.remainder == "keep" and not (job.opened.steps or job.opened.bucket)
    if job.site is Site.HERE and isinstance(job.reading, InLanes | OwnShare):
        pieces = _decoded(job, job.reading._rows_from(start.position)())
    else:  # Caches and mixtures put their rows together in the graph.
        batches = build(job, start).as_numpy_iterator()
        pieces = ((x[0] if isinstance(x, tuple) else x)["id"] for x in batches)
    found = itertools.chain.from_iterable(piece.tolist() for piece in pieces)
    return list(itertools.islice(found, None if steps < 0 else steps * size)), size


def _decoded(job, stream):
    source = job.opened.source
    (key,) = (key for key, path in source.schema.paths.items() if path[1:] == ("id",))
    decode = compile_op(
        lambda rows: source.decoder.decode(as_block(rows), no_seed(), Site.HERE)[key],
        dict(source.signature),
    )
    return (decode(feedable(rows)) for rows in stream)
