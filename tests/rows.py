"""The order of examples, taken from the NumPy rows, and training runs that only leave a checkpoint.

Tracing and starting a dataset takes a third of a second, and an Estimator's run twice that. Tests
of order, shards and history need neither. `test_promises.py` holds these helpers to real datasets.
"""

import itertools
import math
from unittest import mock

import tensorflow as tf

import input_gen as ig
from input_gen.columns.rows import concatenate
from input_gen.pipeline.checkpoints import latest_step
from input_gen.pipeline.dataset import build
from input_gen.pipeline.job import BEGINNING
from input_gen.pipeline.portable import PortableReader
from input_gen.pipeline.reader import SourceReader
from input_gen.stages.runner import Runner, all_columns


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

    def planned(job, start=BEGINNING):
        return job, job.reader, start

    with mock.patch.object(ig.generator, "build", planned):
        job, _, start = make_dataset()
    size = job.placement.batch_size
    assert job.remainder == "keep" and not (job.opened.preprocessors or job.opened.bucket)
    if isinstance(job.reader, PortableReader):
        batches = make_dataset().as_numpy_iterator()
        pieces = (batch["id"] for batch in batches)
    elif type(job.reader) is SourceReader and not job.opened.source.traits.made_by:
        pieces = _decoded(job, job.reader.rows_from(start.position)())
    else:  # Mixtures put their rows together in the graph, and a `Map` runs there.
        batches = build(job, start).as_numpy_iterator()
        pieces = ((x[0] if isinstance(x, tuple) else x)["id"] for x in batches)
    found = itertools.chain.from_iterable(piece.tolist() for piece in pieces)
    return list(itertools.islice(found, None if steps < 0 else steps * size)), size


def _decoded(job, stream):
    source = job.reader.source
    (key,) = (key for key, path in source.schema.paths.items() if path[1:] == ("id",))
    decode = Runner(source).compiled(lambda examples: all_columns(examples)[key])
    return (decode(concatenate([rows]), 0) for rows in stream)
