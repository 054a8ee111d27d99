"""Words an exception for the terminal: its cause, and the user's own lines if it arose in them."""

import pathlib
import re
import sysconfig
import traceback

import tensorflow as tf

from input_gen.cli.configuration import configurables, parameter_names
from input_gen.specs.errors import DataError, SpecError, did_you_mean

_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    str(pathlib.Path(__file__).parents[1]),
    "<",
)
_CONTEXT = re.compile(
    r"\n\s*(In call to configurable|No values supplied by Gin|\[\[|Original stack).*", re.S
)


def describe(error: Exception) -> str:
    if isinstance(error, tf.errors.OpError):
        return _of_runtime(error)
    # AutoGraph puts a list of frames before the message of an error in `preprocess_fn`.
    rewritten = getattr(error, "ag_error_metadata", None)
    text = rewritten.cause_message if rewritten else str(error)
    message = _CONTEXT.sub("", text).strip() + _near_names(text)
    if isinstance(error, SyntaxError):
        return f"{error.filename or '--gin_param'}, line {error.lineno}: {error.msg}\n  {str(error.text).strip()}"
    if isinstance(error, DataError | SpecError):
        return message
    places = [
        (f.filename, f.lineno, f.name, f.line) for f in traceback.extract_tb(error.__traceback__)
    ]
    if rewritten:
        places = [
            (f.filename, f.lineno, f.function_name, f.code)
            for f in reversed(rewritten.translated_stack)
        ]
    lines = [
        f'\n  File "{file}", line {line}, in {function}\n    {str(code).strip()}'
        for file, line, function, code in places
        if not file.startswith(_NOT_THE_USERS)
        and "input_gen" not in file
        and "/models/" not in file
    ]
    is_plain = rewritten or (
        not lines
        and isinstance(
            error, ValueError | OSError | ImportError | TypeError | RuntimeError | MemoryError
        )
    )
    return (message if is_plain else f"{type(error).__name__}: {message}") + "".join(lines)


def _of_runtime(error: tf.errors.OpError) -> str:
    """The cause within TensorFlow's report, with the traceback if the user's generator raised it."""
    text = re.sub(
        r"(?s)^Graph execution error:.*?\n\n(?=\S)(?!Detected)|\{\{function_node \S+\}\} ",
        "",
        error.message,
    )
    cause, _, frames = _CONTEXT.sub("", text).partition("Traceback (most recent call last):")
    own = re.findall(
        r'  File "(?!%s)[^"]*", line \d+.*\n.*' % "|".join(map(re.escape, _NOT_THE_USERS)), frames
    )
    return "\n".join([cause.strip(), *own])


def _near_names(text: str) -> str:
    known = configurables()
    if match := re.search(r"No configurable matching (?:reference )?'@?(?:[\w/]*/)?([\w.]+)", text):
        return "\n" + did_you_mean(match[1].rpartition(".")[2], known).strip()
    if match := re.search(
        r"Configurable '(?:.*\.)?(\w+)' doesn't have a parameter named '(\w+)'", text
    ):
        return "\n" + did_you_mean(match[2], parameter_names(known.get(match[1]))).strip()
    return ""
