"""Several tasks, two towers and lists, as the examples have them, against scikit-learn."""

import ast
import importlib
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import metrics

import input_gen as ig
from tests.helpers import ROOT, example, run_forked

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def trained(name, folder):
    printed = run_forked(sys.executable, ROOT / "examples" / f"{name}.py", folder).stdout
    return importlib.import_module(name), ast.literal_eval(printed.splitlines()[-1])


def logs(day=1, queries=3000):
    return importlib.import_module("shop_logs").impressions(day, queries)


def by_group(table, key, label, score):
    own = [(x[label], x[score]) for _, x in table.groupby(key)]
    aucs = [metrics.roc_auc_score(*pair) for pair in own if pair[0].nunique() > 1]
    return np.mean(aucs), np.mean([metrics.ndcg_score([y], [x], k=10) for y, x in own])


def inputs_of(signature):
    return set(signature.structured_input_signature[1])


def test_a_multi_task_ranker(tmp_path):
    module, results = trained("multi_task_ranker", tmp_path)
    table = logs()
    history = tf.ragged.constant(list(table.history), tf.int64)
    exported = tf.saved_model.load(tmp_path / "export")
    served = exported.signatures["tensors"](
        item=tf.constant(table.item),
        price=tf.constant(table.price),
        history_values=history.values,
        history_row_splits=history.row_splits,
    )
    for task in module.TASKS:
        labels, table["score"] = table[task], served[task].numpy()
        names = ("auc", "auc_precision_recall", "log_loss", "accuracy", "group_auc", "ndcg@10")
        wanted = (
            metrics.roc_auc_score(labels, table.score),
            metrics.average_precision_score(labels, table.score),
            metrics.log_loss(labels, table.score),
            metrics.accuracy_score(labels, table.score > 0.5),
            *by_group(table, "user", task, "score"),
        )
        np.testing.assert_allclose([results[f"{task}/{x}"] for x in names], wanted, atol=1e-4)
        assert results[f"{task}/auc"] > 0.8

    table["is_cheap"] = (table.price < 0.5).astype(int)
    data = ig.ArrayInputGenerator(table, batch_size=1000, remainder="pad")
    sliced = ig.train_eval(module.Ranker(), None, data, model_dir=tmp_path, slice_by="is_cheap")
    cheap = table[table.is_cheap == 1]
    wanted = metrics.roc_auc_score(cheap.buy, cheap.score)
    assert sliced["eval"]["buy/auc/is_cheap=1"] == pytest.approx(wanted, abs=1e-4)
    ig.testing.check_model(module.Ranker())


def test_two_towers(tmp_path):
    module, results = trained("two_towers", tmp_path)
    table, vectors = logs(), []
    for tower in ("user", "item"):
        exported = tf.saved_model.load(tmp_path / tower)
        assert inputs_of(exported.signatures["tensors"]) == {tower}
        assert list(ig.load_specs(tmp_path / tower / "assets.extra/input_specs.json")) == [tower]
        values = [x.encode() if tower == "user" else x for x in table[tower]]
        records = tf.constant([example(**{tower: x}) for x in values])
        (own,) = exported.signatures["serving_default"](examples=records).values()
        vectors.append(own.numpy())
    table["score"] = (vectors[0] * vectors[1]).sum(axis=1)
    wanted = (
        metrics.roc_auc_score(table.click, table.score),
        *by_group(table, "user", "click", "score"),
    )
    found = [results[name] for name in ("auc", "group_auc", "ndcg@10")]
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert results["group_auc"] > 0.8
    ig.testing.check_model(module.Retriever())
    with pytest.raises(ValueError, match="Unknown output 'user'.*'user_vector'"):
        ig.export(module.Retriever(), model_dir=tmp_path, export_dir=tmp_path / "a", outputs="user")


def test_a_tower_needs_nothing_of_the_others_join_or_preprocessing(tmp_path):
    class Joined(importlib.import_module("two_towers").Retriever):
        feature_spec = {key: ig.FeatureSpec((), "string") for key in ("user", "number")}

        def preprocess(self, features, labels):
            names = tf.lookup.KeyValueTensorInitializer(["user-1"], ["one"])
            user = tf.lookup.StaticHashTable(names, "other").lookup(features["user"])
            return {"user": user, "item": tf.strings.to_number(features["number"], "int64")}, labels

    items = ig.ArrayInputGenerator({"item": range(1, 101), "number": list(map(str, range(100)))})
    table = logs(queries=50).assign(item=lambda x: x.item + 1)
    data = ig.ArrayInputGenerator(table, transforms=[ig.Join(items, "item")], num_epochs=1)
    ig.train_eval(Joined(), data, model_dir=tmp_path)
    wanted = list(ig.predict(Joined(), data, model_dir=tmp_path))
    for tower in ("user", "item"):
        name = f"{tower}_vector"
        path = ig.export(
            Joined(), data, model_dir=tmp_path, export_dir=tmp_path / tower, outputs=[name]
        )
        exported = tf.saved_model.load(path)
        assert inputs_of(exported.signatures["tensors"]) == {tower}
        found = exported.signatures["tensors"](
            **{tower: tf.constant(list(table[tower]), "int64" if tower == "item" else "string")}
        )
        np.testing.assert_array_equal(found[name], [each[name] for each in wanted])


def test_a_listwise_ranker(tmp_path):
    module, results = trained("listwise_ranker", tmp_path)
    table = logs().assign(row=lambda x: x.index)
    table.drop(columns="history").to_csv(tmp_path / "day.csv", index=False)
    lists = ig.Group("query", context=["user"], max_size=8)
    data = ig.TableInputGenerator(tmp_path / "day.csv", transforms=[lists], remainder="pad")
    model = module.ListRanker()
    found = pd.DataFrame(ig.predict(model, data, model_dir=tmp_path, passthrough=["row", "query"]))
    assert found[["row", "query"]].equals(table[["row", "query"]])
    table["score"] = found.score
    wanted = by_group(table, "query", "click", "score")
    np.testing.assert_allclose([results["group_auc"], results["ndcg@10"]], wanted, atol=1e-4)
    assert results["group_auc"] > 0.8

    sliced = ig.train_eval(model, None, data, model_dir=tmp_path, group_by="query", slice_by="item")
    own = table[table.item == 3]
    assert sliced["eval"]["group_auc"] == pytest.approx(wanted[0], abs=1e-4)
    assert sliced["eval"]["auc/item=3"] == pytest.approx(
        metrics.roc_auc_score(own.click, own.score)
    )

    first = table[table["query"] == table["query"][0]]
    request = example(user=first.user[0].encode(), item=first.item.to_numpy())
    exported = tf.saved_model.load(tmp_path / "export")
    served = exported.signatures["serving_default"](examples=tf.constant([request]))
    np.testing.assert_allclose(served["score"][0], first.score, rtol=1e-5)


def test_lists_beside_other_transforms(tmp_path):
    module = importlib.import_module("listwise_ranker")
    ig.testing.check_model(module.ListRanker())
    table = logs(queries=20)
    group, same = ig.Group("query", context="user"), ig.Map(lambda x, y: (x, y))
    users = ig.Join(ig.ArrayInputGenerator(table[["query", "user"]].drop_duplicates()), "query")
    chains = [[same, group], [users, group], [ig.PyMap(same.fn), group], [group, ig.PyMap(same.fn)]]
    wanted = None
    for steps in [[group], *chains]:
        rows = table.drop(columns=["history", *["user"] * (users in steps)])
        data = ig.ArrayInputGenerator(rows, transforms=steps, label_keys="click")
        if steps in ([group], chains[1]):
            ig.train_eval(
                module.ListRanker(), data, model_dir=tmp_path / str(len(steps)), max_steps=1
            )
        found = [
            x["score"]
            for x in ig.predict(
                module.ListRanker(), data, model_dir=tmp_path / str(1 + (users in steps))
            )
        ]
        wanted = wanted or found
        assert found == wanted and len(found) == len(table)
    with pytest.raises(ig.SpecError, match="may rearrange the lists"):
        list(ig.predict(module.ListRanker(), data, model_dir=tmp_path / "1", passthrough="item"))


def test_slices_follow_lists_that_are_cut_and_joined_columns_follow_the_models_specs(tmp_path):
    cut = {"max_shape": (2,), "truncate": "start"}

    class Priced(importlib.import_module("listwise_ranker").ListRanker):
        feature_spec = {
            "item": ig.FeatureSpec((None,), "int64", layout="ragged", **cut),
            "price": ig.FeatureSpec((None,), "float32", keep_shape=True),
        }
        label_spec = ig.FeatureSpec((None,), "float32", name="click", **cut)

        def network(self):
            class Network(tf.keras.layers.Layer):
                def call(self, x):
                    return x["price"] + tf.cast(x["price_shape"], "float32") + self.shift

            network = Network()
            network.shift = network.add_weight("shift", [])
            return network

    rows = {"query": [1] * 3, "item": [0, 1, 2], "click": [0, 0, 1], "place": ["a", "b", "c"]}
    prices = ig.Join(ig.ArrayInputGenerator({"item": [0, 1, 2], "price": [0.5, 1.5, 2.5]}), "item")
    data = ig.ArrayInputGenerator(rows, transforms=[ig.Group("query"), prices])
    keys = {"group_by": "query", "slice_by": "place"}
    found = ig.train_eval(Priced(), data, data, model_dir=tmp_path, max_steps=1, **keys)["eval"]
    assert {k[-1]: x for k, x in found.items() if k.startswith("ndcg@10/")} == {"b": 0, "c": 1}


def test_lists_are_held_out_whole_and_gated(tmp_path):
    module = importlib.import_module("listwise_ranker")
    options = {"holdout": 0.2, "group_by": "query", "gate": ig.Gate("ndcg@10", max_drop=0.05)}
    results = ig.train_eval(module.ListRanker(), module.data(0), model_dir=tmp_path, **options)
    assert 500 < results["eval"]["examples"] < 700
    turned = logs().assign(click=lambda x: 1 - x.click)
    data = ig.ArrayInputGenerator(turned, transforms=module.data(0).transforms, num_epochs=9)
    with pytest.raises(
        ig.GateError, match=f"and {results['eval']['ndcg@10']:.6g} with the accepted"
    ):
        ig.train_eval(module.ListRanker(), data, model_dir=tmp_path, **options)
