"""Nested dicts: flattening them to paths, and building them again."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from input_gen.errors import SpecError
from input_gen.specs.feature_spec import FeatureSpec

Path = tuple[str, ...]
SpecStructure: TypeAlias = "FeatureSpec | Mapping[str, SpecStructure]"

MOST_LEVELS = 32


def flatten(structure: Any, prefix: Path = ()) -> dict[Path, Any]:
    """The leaves by path. Anything but a mapping is a leaf, and `None` is nothing."""
    if not isinstance(structure, Mapping):
        if structure is None:
            return {}
        return {prefix: structure}
    if len(prefix) >= MOST_LEVELS:
        raise SpecError(f"Dicts may nest {MOST_LEVELS} deep, but {prefix[0]!r} goes deeper.")
    leaves: dict[Path, Any] = {}
    for key, child in structure.items():
        if not isinstance(key, str):
            raise SpecError(f"Keys must be strings, but one is {key!r}.")
        leaves.update(flatten(child, (*prefix, key)))
    return leaves


def unflatten(leaves: Mapping[Path, Any]) -> Any:
    if () in leaves:
        return leaves[()]
    root: dict[str, Any] = {}
    for path, leaf in leaves.items():
        parent = root
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = leaf
    return root or None


def flatten_specs(structure: Any, what: str) -> dict[Path, FeatureSpec]:
    leaves = flatten(structure)
    for path, leaf in leaves.items():
        if not isinstance(leaf, FeatureSpec):
            where = what + "".join(f"[{key!r}]" for key in path)
            hint = " In gin, call it: @scope/FeatureSpec()." if callable(leaf) else ""
            raise SpecError(
                f"{where} must be a FeatureSpec or a dict of them, but it is {leaf!r:.80}.{hint}"
            )
    return leaves
