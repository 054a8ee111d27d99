"""What the server of `forks.py` imports, once for all the processes that it starts."""

import input_gen
import input_gen.cli.main
import input_gen.formats.tables.reader
import input_gen_models  # noqa: F401
from tests.savings import spare_collections_and_printing

input_gen.load_estimator()
spare_collections_and_printing()
