"""When an old program ends with an error that its age explains, says what would make it run."""

import functools
import re
import sys
from types import ModuleType, TracebackType

NEEDS_FLAG = "This program is written for TensorFlow 1. Start it with `input-gen run --tf1`."
IS_PYTHON_2 = "This program is written for Python 2. Convert it with 2to3, of Python 3.10 to 3.12."
MAY_BE_PYTHON_2 = "If this program is written for Python 2, convert it with 2to3."

_PANDAS = r"'(DataFrame|Series)' object has no attribute"
_OLDER_PACKAGES = {
    r"No module named 'pkg_resources'": "setuptools==80.9.0",
    rf"{_PANDAS} '(append|iteritems|lookup|mad)'|'pandas' has no attribute '(np|\w+64Index)'"
    r"|read_csv\(\) got an unexpected keyword argument '(error_bad_lines|squeeze)'": (
        "pandas==1.5.3 numpy==1.26.4"
    ),
    rf"{_PANDAS} 'applymap'|fillna\(\) got an unexpected keyword argument 'method'"
    r"|read_\w+\(\) got an unexpected keyword argument 'delim_whitespace'": "pandas==2.3.3",
    r"'numpy' has no attribute|was removed in (the )?NumPy 2|compiled using NumPy 1"
    r"|'numpy.ndarray' object has no attribute '(itemset|newbyteorder|ptp|tostring)'"
    r"|Unable to avoid copy while creating an array": "numpy==1.26.4",
    r"'PIL.Image' has no attribute '(ANTIALIAS|CUBIC|LINEAR)'"
    r"|has no attribute '(getsize|textsize)'": "Pillow==9.5.0",
    r"load\(\) missing 1 required positional argument: 'Loader'": "PyYAML==5.3.1",
}
_OTHERS = {
    r"Missing parentheses in call to '(print|exec)'|No module named '(cPickle|urllib2)'"
    r"|name '(basestring|raw_input|unichr|unicode|xrange)' is not defined"
    r"|'dict' object has no attribute '(has_key|iteritems|iterkeys|itervalues)'": IS_PYTHON_2,
    r"array has an inhomogeneous shape": (
        "NumPy 1.23.5 made arrays of objects from lists of unequal lengths. Pass dtype=object, or "
        "install that version with the extra 'tf215'."
    ),
    r"No module named '(imp|distutils)'": "Python 3.12 has removed that. Use Python 3.11.",
    r"'inspect' has no attribute 'getargspec'": "Python 3.11 lacks it. Use 3.10, or --tf1.",
    r"Descriptors cannot (not )?be created directly": (
        "Its _pb2.py files need protobuf 3.20. Make them again with a current protoc, or set "
        "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python."
    ),
}
_ONLY_IN_VERSION_1 = re.compile(
    r"not (compatible with|supported when|supported in) eager execution|Session graph is empty"
    r"|object has no attribute 'make_(one_shot|initializable)_iterator'"
    r"|'int' object has no attribute 'value'|decay is deprecated in the new Keras optimizer"
    r"|object has no attribute 'predict_(classes|proba)'"
)


def install(*, is_version_1: bool) -> None:
    usual = sys.excepthook

    def with_advice(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        usual(kind, error, traceback)
        advice = advice_for(str(error), is_version_1)
        if advice and advice not in str(error):
            print(f"input-gen: {advice}", file=sys.stderr)

    sys.excepthook = with_advice


def advice_for(text: str, is_version_1: bool) -> str | None:
    if not is_version_1 and (_ONLY_IN_VERSION_1.search(text) or _is_in_version_1(text)):
        return NEEDS_FLAG
    for pattern, packages in _OLDER_PACKAGES.items():
        if re.search(pattern, text):
            return f"An older package may have that. Try: pip install {packages}"
    return next((advice for pattern, advice in _OTHERS.items() if re.search(pattern, text)), None)


def _is_in_version_1(text: str) -> bool:
    """Whether what a module of TensorFlow lacks is in `tf.compat.v1`."""
    found = re.search(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'", text)
    found = found or re.search(r"import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'", text)
    found = found or re.search(r"No module named '(?P<module>[\w.]+)\.(?P<name>\w+)'", text)
    public = r"(tensorflow(\._api\.v2)?|.*\.api\._v2(\.keras)?)(?=\.|$)"
    if not (found and "tensorflow" in sys.modules and (start := re.match(public, found["module"]))):
        return False
    path = [*filter(None, found["module"][start.end() :].split(".")), found["name"]]
    v1: ModuleType | None = sys.modules["tensorflow"].compat.v1
    return functools.reduce(lambda own, name: getattr(own, name, None), path, v1) is not None
