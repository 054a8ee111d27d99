"""Records what the tests' old programs do on TensorFlow 1.15. Give it a Python that has that."""

import json
import pathlib
import shutil
import subprocess
import sys
import tempfile
from typing import Any

from input_gen.compat.contrib.names import NAMES

PROGRAMS = pathlib.Path(__file__).parents[1] / "tests" / "training" / "tf1"
RECORDED = PROGRAMS / "recorded"
STEPS = {"transformer": 150, "slim_network": 40, "session_loop": 60}
STEPS |= {"tagger": 80, "translator": 200}
LISTS = ("sequence_things", "keras_things")


def arguments(program: str, folder: pathlib.Path, steps: int) -> list[str]:
    flags = [f"--output_dir={folder}", f"--steps={steps}", "--hparams=layers=2"]
    own = flags if program == "transformer" else [str(folder), str(steps)]
    return [str(PROGRAMS / f"{program}.py"), *own]


def public_paths() -> str:
    return "\n".join(path for path in NAMES if path.count(".") == 1)


def main(python: str) -> None:
    def printed(*args: Any) -> Any:
        # TensorFlow 2 has set variables in this process that would change 1.15's behaviour.
        return json.loads(subprocess.check_output([python, *args], env={}).splitlines()[-1])

    shutil.rmtree(RECORDED, ignore_errors=True)
    RECORDED.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        (paths := pathlib.Path(temporary, "paths")).write_text(public_paths())
        found = {"small_things": printed(PROGRAMS / "small_things.py", paths)}
        found |= {program: printed(PROGRAMS / f"{program}.py") for program in LISTS}
        for program, steps in STEPS.items():
            (folder := pathlib.Path(temporary, program)).mkdir()
            found[program] = printed(*arguments(program, folder, steps))
            latest = (folder / "checkpoint").read_text().split('"')[1].rpartition("/")[2]
            (kept := RECORDED / program).mkdir()
            (kept / "checkpoint").write_text(f'model_checkpoint_path: "{latest}"\n')
            for ending in ("index", "data-00000-of-00001"):
                shutil.copy(folder / f"{latest}.{ending}", kept)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    (RECORDED / "printed.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
