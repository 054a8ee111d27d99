"""Reads a module's source for the imported names that it uses, such as `tf.contrib.crf`."""

import ast
import dataclasses
import importlib.util
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

Path = tuple[str, ...]

_ABOUT_VERSIONS = re.compile(r"hasattr|PY[23]|version|VERSION")
_OF_A_LACK = re.compile(r"AttributeError|ImportError|ModuleNotFoundError|NameError")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Use(NamedTuple):
    """One name in the source.

    Attributes:
        paths: What it may stand for, from a top-level module on. Branches may import several.
        is_guarded: Whether the program catches its lack, or has asked for a version first.
        is_python_2: Whether it is instead a builtin, or a method with a dot before it.
    """

    line: int
    paths: tuple[Path, ...]
    is_guarded: bool
    is_import: bool = False
    is_python_2: bool = False


@dataclasses.dataclass
class Module:
    """`names` are its global ones, with what each may stand for. A package has `folders`."""

    name: str
    path: str
    uses: list[Use] = dataclasses.field(default_factory=list)
    names: dict[str, tuple[Path, ...]] = dataclasses.field(default_factory=dict)
    folders: list[str] = dataclasses.field(default_factory=list)
    error: SyntaxError | None = None


def read_module(name: str, path: str | None, *, package: str) -> Module:
    module = Module(name, path or name)
    if path is None or (name != "__main__" and not path.endswith(".py")):
        return module
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(file.read())
    except SyntaxError as error:
        module.error = error
        return module
    reader = _Reader(package, tree)
    module.names = reader.names_in(tree, {})
    module.uses = sorted(reader.uses_in(tree, module.names, is_guarded=False))
    return module


class _Reader:
    def __init__(self, package: str, tree: ast.AST) -> None:
        self._package = package
        nodes = list(ast.walk(tree))
        self._methods = {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
        self._imports_all = any(x.name == "*" for x in nodes if isinstance(x, ast.alias))

    def names_in(self, scope: ast.AST, outer: dict[str, Any]) -> dict[str, tuple[Path, ...]]:
        """A name that is ever bound to something else stands for nothing."""
        names = dict(outer)
        own: dict[str, tuple[Path, ...]] = {}
        aliases: dict[ast.AST, ast.expr] = {}
        for node in _nodes_of(scope):
            bound: list[tuple[str, tuple[Path, ...]]] = []
            if isinstance(node, ast.Import | ast.ImportFrom):
                bound = [(name, (path,)) for name, path, _ in self._imported(node)]
            elif isinstance(node, ast.Assign):
                aliases |= dict.fromkeys(node.targets, node.value)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                bound = [(node.id, _paths_of(aliases.get(node), names))]
            elif isinstance(node, ast.arg):
                bound = [(node.arg, ())]
            elif isinstance(node, _SCOPES) and not isinstance(node, ast.Lambda):
                bound = [(node.name, ())]
            for name, paths in bound:
                if name in own and own[name] and paths:
                    paths = tuple(dict.fromkeys([*own[name], *paths]))
                elif name in own:
                    paths = ()
                names[name] = own[name] = paths
        return names

    def uses_in(self, node: ast.AST, names: dict[str, Any], *, is_guarded: bool) -> Iterator[Use]:
        if isinstance(node, _SCOPES):
            names = self.names_in(node, names)
        if isinstance(node, ast.Import | ast.ImportFrom):
            for _, _, whole in self._imported(node):
                yield Use(node.lineno, (whole,), is_guarded, is_import=True)
        elif isinstance(node, ast.Name) and node.id not in names and not self._imports_all:
            yield Use(node.lineno, ((node.id,),), is_guarded, is_python_2=True)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            paths = _paths_of(node, names)
            if paths:
                yield Use(node.lineno, paths, is_guarded)
                return
            if node.attr not in self._methods:
                yield Use(node.lineno, ((f".{node.attr}",),), is_guarded, is_python_2=True)
        is_guarded |= _is_a_guard(node)
        for child in ast.iter_child_nodes(node):
            yield from self.uses_in(child, names, is_guarded=is_guarded)

    def _imported(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Path, Path]]:
        """Each name that it binds, what that stands for, and all that is imported for it."""
        start: Path = ()
        if isinstance(node, ast.ImportFrom):
            if node.level > len(self._package.split(".")) or (node.level and not self._package):
                return
            relative = "." * node.level + (node.module or "")
            start = tuple(importlib.util.resolve_name(relative, self._package).split("."))
        for each in node.names:
            whole = (*start, *each.name.split("."))
            if each.name == "*":
                yield "*", start, start
            elif start or each.asname:
                yield each.asname or each.name, whole, whole
            else:
                yield whole[0], whole[:1], whole


def _nodes_of(scope: ast.AST) -> Iterator[ast.AST]:
    """In the order of the source, without those within inner scopes."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _nodes_of(child)


def _paths_of(node: ast.AST | None, names: dict[str, tuple[Path, ...]]) -> tuple[Path, ...]:
    if isinstance(node, ast.Name):
        return names.get(node.id, ())
    if isinstance(node, ast.Attribute):
        return tuple((*path, node.attr) for path in _paths_of(node.value, names))
    return ()


def _is_a_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If | ast.IfExp):
        return bool(_ABOUT_VERSIONS.search(ast.unparse(node.test)))
    if isinstance(node, ast.Try):
        kinds = (each.type for each in node.handlers)
        return any(kind is None or _OF_A_LACK.search(ast.unparse(kind)) for kind in kinds)
    return False
