"""Nothing depends on the spelling of the folder that packages are installed in."""

import json
import pathlib
import sys
import sysconfig

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.engine.workers.installed import is_installed
from tests.helpers import ROOT, run


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Runs Python with this environment's packages in the folder `libs`, which a .pth file adds."""
    folder = tmp_path_factory.mktemp("stacked")
    (folder / "libs").symlink_to(sysconfig.get_path("purelib"))
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    (own,) = folder.glob("venv/lib/*/site-packages")
    (own / "more.pth").write_text(f"import site; site.addsitedir({str(folder / 'libs')!r})")
    return lambda *args, **options: run(folder / "venv/bin/python", *args, **options)


@pytest.mark.slow
def test_the_quickstart_trains_and_saves_no_installed_folder(elsewhere, tmp_path):
    flags = "--gin_file=quickstart.gin", "--model_dir=run", "--gin_param=train_eval.max_steps=2"
    elsewhere(
        "-m", "input_gen_launcher", "train", *flags, "--gin_param=import absl.app", cwd=tmp_path
    )
    folders = json.loads((tmp_path / "run/config_notes.json").read_text())["import_folders"]
    assert not any("libs" in each for each in folders)


@pytest.mark.slow
def test_workers_import_its_packages_and_errors_show_only_the_users_lines(elsewhere, tmp_path):
    (tmp_path / "mine.py").write_text("""if 1:
        import numpy as np, PIL.Image, input_gen as ig
        from input_gen.cli.failures import describe
        step = ig.PyMap(lambda x, y: {"x": PIL.Image.new("L", (1, 1), 7)})
        data = ig.ArrayInputGenerator({"x": np.arange(2)}, transforms=[step], workers=1)
        print(next(iter(data.create_dataset("eval")))["x"].numpy().ravel())
        try:
            PIL.Image.new("none", (1, 1))
        except ValueError as error:
            print(describe(error))
    """)
    said = elsewhere("mine.py", cwd=tmp_path).stdout
    assert "[7 7]" in said and "mine.py" in said and "libs" not in said


@pytest.mark.slow
def test_a_module_that_lies_among_the_packages_is_still_the_users(elsewhere, tmp_path):
    own = elsewhere("-c", "import sysconfig; print(sysconfig.get_path('purelib'))").stdout.strip()
    pathlib.Path(own, "helper.py").write_text("offset = 0\ndef add(x): return x + offset\n")
    (tmp_path / "mine.py").write_text("""if 1:
        import numpy as np, helper, input_gen as ig
        from input_gen.cli.failures import describe
        helper.offset = 5
        step = ig.PyMap(lambda x, y: {"x": helper.add(x["x"])})
        data = ig.ArrayInputGenerator({"x": np.arange(2)}, transforms=[step], workers=1)
        print(next(iter(data.create_dataset("eval")))["x"].numpy())
        try:
            helper.add("text")
        except TypeError as error:
            print(describe(error))
    """)
    said = elsewhere("mine.py", cwd=tmp_path).stdout
    assert "[5 6]" in said and "helper.py" in said


def test_a_packages_records_tell_whether_it_is_installed(tmp_path):
    (own := tmp_path / "site-packages").mkdir()
    assert is_installed(np.__file__) and is_installed(json.__file__) and is_installed(ig.__file__)
    assert not is_installed(str(own / "mine.py")) and not is_installed(str(ROOT / "tests/rows.py"))
    for name, files in (
        ("a-1.dist-info", ["RECORD"]),
        ("b.egg-info", ["top_level.txt", "SOURCES.txt"]),
    ):
        (tmp_path / name).mkdir()
        for each in files:
            pathlib.Path(tmp_path, name, each).write_text(name[0])
    assert is_installed(str(tmp_path / "a/x.py")) and not is_installed(str(tmp_path / "b/x.py"))


def test_the_users_code_compares_values_wherever_it_lies():
    module = {"__name__": "tf_mine", "__file__": "/a/site-packages/tf_mine/x.py"}
    exec("def is_one(x, y): return {'x': x['x'] == 1}, y", module)
    data = ig.ArrayInputGenerator({"x": np.arange(3)}, preprocess_fn=module["is_one"])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = tf.compat.v1.data.make_initializable_iterator(data.create_dataset("eval"))
        session.run(batch.initializer)
        assert session.run(batch.get_next())["x"].tolist() == [False, True, False]
