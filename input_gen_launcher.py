"""The entry point of the `input-gen` command.

TensorFlow reads its log level as it loads, and importing `input_gen` loads it, so this must stand
outside the package.
"""

import os
import sys


def main() -> int:
    if not any(arg.lstrip("-").partition("=")[0] in ("verbosity", "v") for arg in sys.argv[1:]):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from input_gen.cli.main import main as run

    return run(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
