"""Finds mistakes in gin scopes, which gin ignores or answers with a recursion error."""

import logging
from collections.abc import Iterator
from typing import Any

import gin

from input_gen import gin_tables
from input_gen.errors import did_you_mean

_log = logging.getLogger("input_gen")
_Call = tuple[tuple[str, ...], Any]
"""A scope, and the function or class that is called in it."""


def warn_of_unused_scopes() -> None:
    references = gin_tables.references()
    used = {"/".join(x.scopes[: n + 1]) for x in references for n in range(len(x.scopes))}
    bound = {scope for scope, selector in gin_tables.bindings() if selector != "gin.macro"}
    for scope in sorted(bound - used - {""}):
        _log.warning(
            "No @reference has the gin scope %r, so its bindings do nothing unless your code "
            "enters it.%s",
            scope,
            did_you_mean(scope, used),
        )


def refuse_loops(root: Any) -> None:
    """Checks that making what gin binds to `root` never needs the thing that is being made."""
    finished: set[_Call] = set()

    def visit(call: _Call, path: list[_Call]) -> None:
        if call in path:
            loop = " -> ".join(map(_name, [*path[path.index(call) :], call]))
            raise ValueError(
                f"The gin config has a loop: {loop}. A reference without a scope takes on its "
                "caller's, and a scope has all the bindings of those around it. Give the inner "
                "one a scope and bindings of its own."
            )
        if call not in finished:
            for inner in _calls_made_by(call):
                visit(inner, [*path, call])
            finished.add(call)

    visit(((), root), [])


def _calls_made_by(call: _Call) -> Iterator[_Call]:
    scope, target = call
    bindings: dict[str, Any] = {}
    with gin.config_scope(list(scope)):
        for owner in reversed(target.__mro__) if isinstance(target, type) else [target]:
            if gin_tables.is_configurable(owner):
                bindings |= gin.get_bindings(owner, resolve_references=False)
    for reference in gin.config.iterate_references(bindings):
        if reference.evaluate:
            yield tuple(reference.scopes) or scope, reference.configurable.wrapped


def _name(call: _Call) -> str:
    scope, target = call
    if target is gin.config.macro:
        return f"%{'/'.join(scope)}"
    return "/".join([*scope, target.__name__])
