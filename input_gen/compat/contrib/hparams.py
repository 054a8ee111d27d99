"""`tf.contrib.training.HParams`: named values that keep their types when text overrides them."""

import json
import numbers
import re
from collections.abc import Mapping
from typing import Any

_ASSIGNMENT = re.compile(
    r"([a-zA-Z][\w.]*)(?:\[\s*(\d+)\s*\])?\s*=\s*(?:\[([^\]]*)\]|([^,\[]*))(?:$|,\s*)"
)
_TRUTHS = {"true": True, "True": True, "false": False, "False": False}


def parse_values(
    values: str, type_map: Mapping[str, type], ignore_unknown: bool = False
) -> dict[str, Any]:
    """Reads text such as `rate=0.1,sizes=[3,4]`. `name[2]=5` gives a dict by index."""
    found: dict[Any, Any] = {}
    at = 0
    while at < len(values):
        match = _ASSIGNMENT.match(values, at)
        if not match or None not in (match[2], match[3]):
            raise ValueError(f"Malformed hyperparameter value: {values[at:]}")
        (name, index, items, text) = match.groups()
        at = match.end()
        if name not in type_map:
            if ignore_unknown:
                continue
            raise ValueError(f"Unknown hyperparameter type for {name}")
        texts = [text] if items is None else items.replace(",", " ").split()
        parsed = [_parsed(name, type_map[name], each) for each in texts]
        place, key = (found, name) if index is None else (found.setdefault(name, {}), int(index))
        if not isinstance(place, dict) or key in place:
            raise ValueError(f"Multiple assignments to variable {name!r} in {values}")
        place[key] = parsed[0] if items is None else parsed
    return found


class HParams:
    """Each value is an attribute. Its first value, or a list's first item, gives its type."""

    def __init__(self, hparam_def: Any = None, model_structure: Any = None, **kwargs: Any) -> None:
        if hparam_def:
            raise NotImplementedError("input-gen does not supply HParams from a protocol buffer.")
        self._hparam_types: dict[str, tuple[type, bool]] = {}  # Subclasses read it by this name.
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: Any) -> None:
        if getattr(self, name, None) is not None:
            raise ValueError(f"Hyperparameter name is reserved: {name}")
        is_list = isinstance(value, list | tuple)
        if is_list and not value:
            raise ValueError(f"The list {name} is empty, so its type is not known.")
        self._hparam_types[name] = type(value[0] if is_list else value), is_list
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        setattr(self, name, self._checked(name, value))

    def del_hparam(self, name: str) -> None:
        if self._hparam_types.pop(name, None):
            delattr(self, name)

    def get(self, key: str, default: Any = None) -> Any:
        if key in self and default is not None:
            self._checked(key, default)
        if key in self:
            return getattr(self, key)
        return default

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._hparam_types}

    def override_from_dict(self, values_dict: Mapping[str, Any]) -> "HParams":
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    def set_from_map(self, values_map: Mapping[str, Any]) -> "HParams":
        return self.override_from_dict(values_map)

    def parse(self, values: str) -> "HParams":
        kinds = {name: kind for name, (kind, _) in self._hparam_types.items()}
        return self.override_from_dict(parse_values(values, kinds))

    def parse_json(self, values_json: str) -> "HParams":
        return self.override_from_dict(json.loads(values_json))

    def to_json(self, indent: Any = None, separators: Any = None, sort_keys: bool = False) -> str:
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def get_model_structure(self) -> Any:
        return self._model_structure

    def set_model_structure(self, model_structure: Any) -> None:
        self._model_structure = model_structure

    def __contains__(self, key: object) -> bool:
        return key in self._hparam_types

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"

    def _checked(self, name: str, value: Any) -> Any:
        kind, is_list = self._hparam_types[name]
        if is_list != isinstance(value, list):
            raise ValueError(f"{name} takes {'a list' if is_list else 'one value'}, not {value!r}.")
        if is_list:
            return [_cast(name, kind, x) for x in value]
        return _cast(name, kind, value)


def _parsed(name: str, kind: type, text: str) -> Any:
    try:
        if kind is bool:
            if text in _TRUTHS:
                return _TRUTHS[text]
            return bool(int(text))
        return kind(text)
    except ValueError:
        raise ValueError(f"Could not parse hparam {name!r} as {kind.__name__}: {text!r}") from None


def _cast(name: str, kind: type, value: Any) -> Any:
    """An integer may become a float, but no value changes its family."""
    if type(value) is kind or kind is type(None):
        return value
    families: Any = ((str, bytes), numbers.Integral, numbers.Number)
    leaves = any(issubclass(kind, each) and not isinstance(value, each) for each in families)
    if leaves or issubclass(kind, bool) != isinstance(value, bool):
        raise ValueError(f"Could not cast hparam {name!r} to {kind.__name__} from {value!r}")
    return kind(value)
