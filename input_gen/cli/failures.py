"""Words an exception for the terminal: its cause, and the user's own lines if it arose in them."""

import itertools
import re
import textwrap
import tokenize
import traceback
from collections.abc import Iterable

from input_gen.cli.configuration import configurables, parameter_names
from input_gen.engine.workers.installed import is_installed
from input_gen.errors import DataError, GateError, SpecError, did_you_mean
from input_gen.lazy import op_errors

_Frame = tuple[str, object, str, object]
"""A file, a line number, a function and a line of code."""

# What gin and TensorFlow append to a message.
_CONTEXT = re.compile(
    r"\n\s*(In call to configurable|No values supplied|\[\[|Original stack).*", re.S
)
_PRINTED_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)\n(.*)')
_LONGEST_CAUSE = 500
_MISTAKES = (ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError)


def describe(error: Exception) -> str:
    if isinstance(error, DataError | GateError | SpecError):
        return _CONTEXT.sub("", str(error))
    if isinstance(error, SyntaxError):
        place = f"{error.filename or '--gin_param'}, line {error.lineno}"
        hint = "In gin, strings need quotes, as in --gin_param=\"DATA_DIR='data'\"."
        return f"{place}: {error.msg}\n  {str(error.text).strip()}\n{hint}"
    if isinstance(error, op_errors()):
        return _of_runtime(getattr(error, "message", ""))
    if isinstance(error, tokenize.TokenError):
        return "A bracket or a quote in the gin config is never closed."
    # AutoGraph rewrites an error in `preprocess_fn`, and keeps the original beside it.
    rewritten = getattr(error, "ag_error_metadata", None)
    if rewritten:
        stack = reversed(rewritten.translated_stack)
        frames = [(each.filename, each.lineno, each.function_name, each.code) for each in stack]
        return str(rewritten.cause_message) + _users_lines(frames)
    summary = traceback.extract_tb(error.__traceback__)
    lines = _users_lines((each.filename, each.lineno, each.name, each.line) for each in summary)
    message = _CONTEXT.sub("", str(error)).strip() + _near_names(str(error))
    is_plain = isinstance(error, _MISTAKES) and not lines
    if is_plain:
        return message
    return f"{type(error).__name__}: {message}{lines}"


def _of_runtime(message: str) -> str:
    """The cause in TensorFlow's report. Before it stands the stack that built the failed op."""
    lines = re.sub(r"\{\{function_node \S+\}\} ", "", message).splitlines()
    preamble = ("Graph execution error", "Detected at node", "Node: ", " ")
    text = "\n".join(itertools.dropwhile(lambda x: not x or x.startswith(preamble), lines))
    cause, _, printed = _CONTEXT.sub("", text).partition("Traceback (most recent call last):")
    return textwrap.shorten(cause, _LONGEST_CAUSE) + _users_lines(_PRINTED_FRAME.findall(printed))


def _users_lines(frames: Iterable[_Frame]) -> str:
    return "".join(
        f'\n  File "{file}", line {line}, in {function}\n    {str(code).strip()}'
        for file, line, function, code in frames
        if not (file.startswith("<") or is_installed(file))
    )


def _near_names(text: str) -> str:
    known = configurables()
    hint = ""
    match = re.search(r"No configurable matching (?:reference )?'@?(?:[\w/]*/)?([\w.]+)", text)
    if match:
        hint = did_you_mean(match[1].rpartition(".")[2], known)
    elif match := re.search(r"'(?:\S*\.)?(\w+)' doesn't have a parameter named '(\w+)'", text):
        hint = did_you_mean(match[2], parameter_names(known.get(match[1])))
    if hint:
        return f"\n{hint.strip()}"
    return ""
