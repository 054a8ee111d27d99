import pathlib

import numpy as np
import pyarrow as pa
import pytest

import input_gen as ig
from input_gen.formats.tables import source as tables
from tests.rows import id_batches, ids
from tests.tables.tables import INT, WRITERS, columns, ragged, save


def id_table(folder, kind, sizes, rows_in_a_group=None, **options):
    starts = np.cumsum([0, *sizes])
    for number, start in enumerate(starts[:-1]):
        own = np.arange(start, starts[number + 1])
        save(folder / f"{number}.{kind}", {"id": own, "word": own.astype(str)}, rows_in_a_group)
    return ig.TableInputGenerator(folder, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*WRITERS, "text"])
def test_every_format_keeps_the_promises(kind, tmp_path):
    if kind == "text":
        save(tmp_path / "a.txt", "".join(f"line {n}\n" for n in range(20)))
    else:
        id_table(tmp_path, kind, [13, 1, 6], 5)
    ig.testing.check_generator(lambda: ig.TableInputGenerator(tmp_path))


@pytest.mark.parametrize("kind", ["parquet", "csv", "csv.gz"])
def test_one_large_part_gives_a_step_the_same_rows_on_any_number_of_hosts(kind, tmp_path):
    generator = id_table(tmp_path, kind, [3000], batch_size=64, shuffle_buffer_size=512)
    alone = id_batches(generator, "train", 60)
    generator.batch_size = 16
    hosts = [
        id_batches(generator, "train", 20, shard=ig.Shard(n, 4), start_step=40) for n in range(4)
    ]
    steps = [sorted(np.concatenate(step).tolist()) for step in zip(*hosts, strict=True)]
    assert steps == [sorted(batch) for batch in alone[40:]]


@pytest.mark.parametrize(("kind", "rows"), [("csv", None), ("jsonl", None), ("parquet", 500)])
def test_one_sorted_file_mixes_like_a_uniform_shuffle(kind, rows, tmp_path, caplog):
    count, classes = 50_000, 20
    options = {"batch_size": 64, "shuffle_buffer_size": 8000, "feature_spec": {"id": INT}}
    found = np.array(id_batches(id_table(tmp_path, kind, [count], rows, **options), "train", 200))
    uniform = np.random.default_rng(0).integers(classes, size=found.shape)
    own, best = (
        np.mean([len(set(x)) for x in each]) for each in (found * classes // count, uniform)
    )
    assert own > (0.8 if rows else 0.9) * best and "convert" not in caplog.text


def test_a_huge_row_group_warns_and_few_are_open_at_once(tmp_path, caplog, monkeypatch):
    options = {"shuffle_buffer_size": 1000, "num_epochs": 1, "batch_size": 1000}
    monkeypatch.setattr(tables, "_BYTES_FOR_OPEN_PARTS", tables._BLOCK_BYTES + 2**20)
    found = ids(id_table(tmp_path, "parquet", [20_000], 5000, **options), "train")
    assert sorted(found) == list(range(20_000))
    assert len({n // 5000 for n in found[:9000]}) == 2
    assert "only 2 can be read side by side" in caplog.text and "input-gen convert" in caplog.text


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_cache_and_skipped_rows_leave_the_stream_as_it_is(kind, tmp_path):
    values = [None if n % 50 == 7 else n for n in range(200)]
    path = save(tmp_path / f"a.{kind}", {"id": values, "n": list(range(200))}, 30)
    options = {"feature_spec": {"id": INT}, "max_bad_records": 4, "batch_size": 20, "num_epochs": 2}
    plain = id_batches(ig.TableInputGenerator(path, **options), "train")
    assert sorted(np.concatenate(plain)) == sorted([x for x in values if x is not None] * 2)
    cached = ig.TableInputGenerator(path, cache=tmp_path / "cache", **options)
    assert id_batches(cached, "train") == plain
    assert id_batches(ig.TableInputGenerator(path, **options), "train", start_step=12) == plain[12:]


@pytest.mark.slow
def test_nested_lists_mix_with_those_of_arrays(tmp_path):
    specs = {"x": ragged("int64", 2)}
    table = ig.TableInputGenerator(save(tmp_path / "a.parquet", {"x": [[[1], [2, 3]]]}), cache=True)
    arrays = ig.ArrayInputGenerator({"x": [np.array([[4, 5]])]})
    mixture = ig.MixtureInputGenerator({"a": table, "b": arrays}, feature_spec=specs)
    (batch,) = mixture.create_dataset("eval")
    assert batch["x"].to_list() == [[[1], [2, 3]], [[4, 5]]]


def test_a_file_that_is_rewritten_while_in_use_is_an_error(tmp_path):
    dataset = id_table(tmp_path, "parquet", [5]).create_dataset("eval")
    save(tmp_path / "0.parquet", {"id": [1], "word": ["a"]})
    with pytest.raises(Exception, match="0.parquet has changed while in use"):
        list(dataset)
    assert columns(tmp_path) == {"id": [1], "word": ["a"]}


@pytest.mark.parametrize("kind", ["parquet", "orc", "arrow", "csv.gz"])
def test_a_file_that_is_rewritten_under_its_reader_is_not_called_damaged(
    tmp_path, monkeypatch, kind
):
    dataset, usual = id_table(tmp_path, kind, [500]).create_dataset("eval"), pa.OSFile

    def rewriting(path):
        stream = usual(path)
        pathlib.Path(path).write_bytes(b"Another version is being written.")
        return stream

    monkeypatch.setattr(pa, "OSFile", rewriting)
    with pytest.raises(Exception, match=f"0.{kind} has changed while in use"):
        list(dataset)


def test_a_data_service_is_refused_with_the_remedy(tmp_path):
    generator = id_table(tmp_path, "csv", [5], service=ig.DataService("127.0.0.1:1"))
    with pytest.raises(ValueError, match="cannot run on a data service.*write_records"):
        generator.create_dataset("train")
