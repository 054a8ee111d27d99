import collections
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen.inspection.sketches import Quantiles, Vocabulary


def test_an_analysis_equals_numpys(tmp_path):
    random, count = np.random.default_rng(0), 50_000
    x, pairs = 1e9 + random.lognormal(size=count), random.normal([0, 5], [1, 2], (count, 2))
    x[3], words = np.nan, random.choice(["a", "b", "é"], count, p=[0.2, 0.7, 0.1])
    lists, y = [np.arange(1, 1 + n % 3) for n in range(count)], random.integers(2, size=count)
    features = {"x": x, "pair": pairs, "word": words, "list": lists}
    analysis = ig.analyze(ig.ArrayInputGenerator(features, {"y": y}))
    found, finite = analysis.features, np.sort(x[np.isfinite(x)])
    assert (analysis.examples, found["x"]["count"], found["x"]["not_finite"]) == (count, count, 1)
    assert found["x"]["mean"] == pytest.approx(finite.mean(), rel=1e-12)
    assert found["x"]["deviation"] == pytest.approx(finite.std(), rel=1e-6)
    ranks = np.searchsorted(finite, found["x"]["quantiles"]) / (len(finite) - 1)
    np.testing.assert_allclose(ranks, np.linspace(0, 1, 101), atol=1e-3)
    np.testing.assert_allclose(found["pair"]["deviations"], pairs.std(axis=0))
    counted = zip(found["word"]["vocabulary"], found["word"]["vocabulary_counts"], strict=True)
    assert list(counted) == collections.Counter(words.tolist()).most_common()
    assert found["list"]["vocabulary"] == [1, 2] and found["list"]["length"] == [0, 2]
    assert found["x"]["vocabulary"] is None and analysis.labels["y"]["mean"] == pytest.approx(
        y.mean()
    )

    analysis.save(path := tmp_path / "analysis.json")
    assert ig.Analysis.load(path) == analysis
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(ig.DataError, match="version 2.*Upgrade"):
        ig.Analysis.load(path)


def test_it_describes_what_the_model_gets_and_stops_where_it_is_told():
    def examples():
        for n in itertools.count():
            yield {"n": n, "bytes": b"\xff"}

    def double(features, labels):
        return features | {"n": features["n"] * 2}, labels

    generator = ig.GeneratorInputGenerator(examples, preprocess_fn=double)
    found = ig.analyze(generator, max_examples=101, max_vocabulary=10).features
    assert found["n"]["quantiles"] == list(range(0, 201, 2))
    assert len(found["n"]["vocabulary"]) <= 10 and not found["n"]["is_vocabulary_complete"]
    assert found["bytes"]["vocabulary"][0].encode(errors="surrogateescape") == b"\xff"


def test_quantiles_of_a_long_sorted_stream_take_little_memory():
    sketch, count = Quantiles(), 5_000_000
    for start in range(0, count, 5000):
        sketch.add(np.arange(start, start + 5000.0))
    np.testing.assert_allclose(sketch.percentiles(), np.linspace(0, count, 101), atol=count / 1000)
    assert sum(map(len, sketch._levels)) < 200_000


@given(st.lists(st.lists(st.integers(0, 40) | st.just(7), max_size=30), max_size=30))
def test_a_vocabularys_counts_are_within_their_bound(batches):
    vocabulary, exact = Vocabulary(3), collections.Counter(itertools.chain(*batches))
    for batch in batches:
        vocabulary.add(collections.Counter(batch))
        assert len(vocabulary._counts) <= 12
    for value, count in exact.items():
        assert 0 <= count - vocabulary._counts[value] <= exact.total() / 6
