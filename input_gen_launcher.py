"""The entry point of the `input-gen` command.

It sets what TensorFlow reads as it loads. It stands outside the package, so that `run` starts a
program without importing any of that.
"""

import gc
import importlib.metadata
import importlib.util
import os
import sys

_HELP = ("-h", "--help")
_FLAGS_OF_RUN = {"--tf1": "INPUT_GEN_TF1", "--jit": "INPUT_GEN_JIT"}
_RUN_A_MODEL = ("train", "eval", "predict", "export")


def main() -> int:
    if sys.argv[1:2] == ["run"] and sys.argv[2:] and sys.argv[2] not in _HELP:
        return run_program(sys.argv[2:])
    is_quiet = not any(x.lstrip("-").partition("=")[0] in ("verbosity", "v") for x in sys.argv[1:])
    if is_quiet:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow would load Keras 3, which estimators cannot use. Its 2.15 has Keras 2 already.
    if not importlib.metadata.version("keras").startswith("2."):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    gc.disable()  # All that loads now will stay, and looking through it for garbage takes seconds.
    from input_gen import startup_lines
    from input_gen.cli.main import main as run

    if is_quiet:
        startup_lines.drop_when_imported()
    if sys.argv[1:2] and sys.argv[1] in _RUN_A_MODEL:
        importlib.import_module("tensorflow")
    gc.freeze()
    gc.enable()
    return run(sys.argv)


def run_program(args: list[str]) -> int:
    """Becomes Python itself, so the program has its own arguments, signals and exit status."""
    variables = dict(os.environ)
    only_checks = False
    while args and args[0] in (*_FLAGS_OF_RUN, "--check"):
        if args[0] == "--check":
            only_checks = True
        else:
            variables[_FLAGS_OF_RUN[args[0]]] = "1"
        args = args[1:]
    if not args:
        print("input-gen: Give a script, or -m and a module.", file=sys.stderr)
        return 2
    spec = importlib.util.find_spec("input_gen")
    assert spec and spec.origin
    startup = os.path.join(os.path.dirname(spec.origin), "compat", "startup")
    if only_checks:
        variables.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        args = [os.path.join(startup, "only_check.py"), *args]
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    os.execve(sys.executable, [sys.executable, *args], {**variables, "PYTHONPATH": path})


if __name__ == "__main__":
    sys.exit(main())
