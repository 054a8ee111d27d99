"""`input-gen run --check`."""

import textwrap

import pytest

from tests.helpers import run
from tests.training.test_old_programs import RUN

pytestmark = [pytest.mark.by_version, pytest.mark.slow]

FILES = {
    "train.py": """\
        open("ran", "w")
        import tensorflow as tf
        from model import decoder, shared
        import legacy, no_such_package
        try:
            import tensorflow.contrib.gan
        except ImportError:
            pass
        flags = tf.flags
        def report(contrib):
            return shared.tf.contrib.ffmpeg.decode_audio, contrib.ffmpeg, flags.FLAGS.steps
    """,
    "model/__init__.py": "",
    "model/shared.py": "import tensorflow as tf\n",
    "model/decoder.py": """\
        from .shared import tf
        def decode(table):
            seq2seq = tf.contrib.seq2seq
            for _ in xrange(3):
                yield seq2seq.BeamSearchDecoder, seq2seq.NoSuchHelper
    """,
    "legacy.py": "x = 1\nprint 'hello'\n",
    "unused.py": "import tensorflow.contrib.kfac\n",
    "fine.py": "import tensorflow as tf, numpy as np\ntf.Session, tf.contrib.crf, np.float\n",
}


@pytest.fixture
def check(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    return lambda *args: run(*RUN, "--check", *args, cwd=tmp_path, check=False)


def test_it_lists_each_lack_with_its_line_and_runs_nothing(check, tmp_path):
    result = check("--tf1", "train.py", "--steps=3")
    *lines, total = result.stdout.splitlines()
    found = dict(line.split(": ", 1) for line in lines)
    wanted = {
        "train.py:4": "No module named 'no_such_package'",
        "train.py:11": "does not supply tf.contrib.ffmpeg",
        "model/decoder.py:4": "Python 2",
        "model/decoder.py:5": "does not supply tf.contrib.seq2seq.NoSuchHelper",
        "legacy.py:2": "Python 2",
    }
    assert found.keys() == wanted.keys(), result.stderr
    assert all(wanted[place] in text for place, text in found.items())
    assert (result.returncode, total) == (1, "5 problem(s) in 5 file(s).")
    assert not (tmp_path / "ran").exists()


def test_it_says_when_a_program_needs_the_flag_and_passes_one_that_has_it(check):
    assert "fine.py:2: tensorflow.Session: " in (said := check("-m", "fine").stdout)
    assert "run --tf1" in said
    result = check("--tf1", "fine.py")
    assert (result.returncode, result.stdout) == (0, "No problem(s) in 1 file(s).\n")
