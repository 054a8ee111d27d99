"""Picks the subcommand, runs it as an absl app, and turns mistakes into short messages."""

import importlib
import io
import logging
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from absl import app, flags
from absl import logging as absl_logging
from tqdm.contrib.logging import logging_redirect_tqdm

from input_gen.cli.failures import describe
from input_gen.cli.terminal import printable
from input_gen.errors import unknown

COMMANDS = (
    "train",
    "eval",
    "predict",
    "export",
    "rewind",
    "run",
    "inspect",
    "validate",
    "analyze",
    "show",
    "bench",
    "convert",
    "serve",
    "list",
)

_INTERRUPTED = 130


def main(argv: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    name = argv[1] if len(argv) > 1 else "help"
    if name in ("help", "-h", "--help"):
        print("Usage: input-gen COMMAND [--help]\n")
        for each in COMMANDS:
            print(f"  {each:9} {str(_command(each).__doc__).splitlines()[0]}")
        return 0
    if name not in COMMANDS:
        print(f"input-gen: {unknown('command', name, COMMANDS)}", file=sys.stderr)
        return 2
    command = _command(name)
    if name == "run":  # What follows the program's name is the program's, --help too.
        if list(argv[2:3]) not in (["-h"], ["--help"]):
            return int(command.run(list(argv[2:])))
        print(command.__doc__)
        return 0
    command.define_flags()
    if {"-h", "--help"} & set(argv):
        print(command.__doc__, _flag_help(), sep="\n")
        return 0
    return int(app.run(lambda args: _run(command, args[1:]), [argv[0], *argv[2:]]))


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"input_gen.cli.{name}")


def _flag_help() -> str:
    by_module = flags.FLAGS.flags_by_module_dict().items()
    own = [flag for module, each in by_module if module.startswith("input_gen.") for flag in each]
    lines = [
        f"  --{flag.name}: {flag.help.splitlines()[0].rstrip(';')}"
        + (f" ({flag.default})" if flag.default else "")
        for flag in own
    ]
    return "\n".join(["Flags:", *lines, "  --verbosity=0: Show TensorFlow's logs, and tracebacks."])


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.levelno >= logging.WARNING:
            return f"Warning: {printable(record.getMessage())}"
        return printable(record.getMessage())


class _Once(logging.Filter):
    """A command opens its data several times, and each time would repeat the warnings."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


def _run(command: ModuleType, args: list[str]) -> int:
    if flags.FLAGS["verbosity"].present:
        return command.run(args) or 0
    warnings.simplefilter("ignore")
    absl_logging.set_verbosity(absl_logging.FATAL)
    logging.getLogger("tensorflow").setLevel(logging.CRITICAL)
    ours = logging.getLogger("input_gen")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    ours.handlers = [handler]
    ours.propagate = False
    ours.setLevel(logging.INFO)
    ours.addFilter(once := _Once())
    try:
        with logging_redirect_tqdm([ours]):
            return command.run(args) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        print(f"input-gen: {printable(describe(error), keep_lines=True)}", file=sys.stderr)
        return 1
    finally:
        ours.removeFilter(once)
