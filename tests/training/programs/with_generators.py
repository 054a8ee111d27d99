"""Prints first batches. With `v1`, version 2 behavior is off, and it trains and exports too."""

import json
import pathlib
import sys

import numpy as np
import tensorflow as tf

import input_gen as ig
import input_gen_models as models

if sys.argv[2] == "v1":
    tf.compat.v1.disable_v2_behavior()

folder, random = pathlib.Path(sys.argv[1]), np.random.default_rng(0)
labels, label_spec = np.arange(30) % 2, ig.FeatureSpec((), "int64", name="label")

(folder / "t.csv").write_text(
    "a,b,label\n" + "".join(f"{n}.5,x{n % 3},{n % 2}\n" for n in range(30))
)
table = ig.TableInputGenerator(folder / "t.csv", label_keys="label", batch_size=8)

ids = {"ids": ig.FeatureSpec((None,), "int64", layout="sparse")}
lists = ig.ArrayInputGenerator(
    {"ids": [[n] * (n % 3) for n in range(30)]}, labels, feature_spec=ids
)
mixed = ig.MixtureInputGenerator({"a": lists, "b": lists}, batch_size=8, remainder="pad")

image = {"image": ig.FeatureSpec((6, 6, 1), "uint8", data_format="png")}
rows = ({"image": random.integers(0, 255, (6, 6, 1), np.uint8), "label": x} for x in labels)
ig.write_records(rows, folder / "images", specs=image | {"label": label_spec})
images = ig.FilePatternInputGenerator(f"{folder}/images-*", batch_size=8)

found = {}
for data, model in [
    (table, models.WideAndDeepClassifier()),
    (mixed, models.CannedLinearClassifier(feature_spec=None, label_spec=None, num_classes=2)),
    (images, models.MLPClassifier(feature_spec=image, label_spec=label_spec, num_classes=2)),
]:
    run = folder / type(model).__name__
    found[run.name] = []
    if sys.argv[2] == "v1":
        results = ig.train_eval(model, data, data, model_dir=run, max_steps=3)["eval"]
        scored = len(list(ig.predict(model, data, model_dir=run)))
        ig.export(model, model_dir=run, export_dir=run / "export")
        found[run.name] += [results["examples"], scored]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(data.create_dataset("train"))
        session.run(iterator.initializer)
        batch = [np.asarray(x).tolist() for x in tf.nest.flatten(session.run(iterator.get_next()))]
    found[run.name].append(repr(batch))
print(json.dumps(found))
