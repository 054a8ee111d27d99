"""The script that `input-gen run --check` starts in the program's place."""

import importlib
import os
import sys

if __name__ == "__main__":
    del sys.path[0]  # This folder's files are not the program's.
    importlib.import_module("tensorflow")  # That loads the bridge.
    check = importlib.import_module("_input_gen_bridge.check")
    sys.exit(check.main(sys.argv[1:], is_version_1=os.environ.get("INPUT_GEN_TF1") == "1"))
