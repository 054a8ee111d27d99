"""`Contract`: what a model folder knows of its data, and `contract.json`, which keeps it."""

import dataclasses
import posixpath
from collections.abc import Collection
from typing import Any

from input_gen.errors import DataError
from input_gen.io import filesystems
from input_gen.io.storage import read_document, write_document
from input_gen.specs.classes import Classes
from input_gen.specs.expected import Expected
from input_gen.specs.files import from_json, to_json
from input_gen.specs.schema import Schema
from input_gen.training.contract.profile import Profile

CONTRACT = "contract.json"
_FORMAT = ("contract", 2)
_PLAIN = ("inferred", "preparation", "unread", "partitions", "data")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SideTable:
    """What is known of a `Join`'s table. The profiles of its columns are with the others.

    Attributes:
        features: The specs that its stored rows are read by.
        digest: That of the latest rows that were accepted.
    """

    features: Any
    inferred: list[str]
    prefix: str
    digest: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contract:
    """Columns go by their stored names.

    Attributes:
        schema: The specs that the stored rows are read by.
        inferred: The columns whose specs the user did not give.
        preparation: The preprocessing and the transforms between those rows and the model, or
            `None` if that is not known.
        classes: Those of each label that has them.
        unread: The columns that the data had, and that were not read.
        partitions: The dates and times that a table's folders have given. They may be absent.
        data: The name of the latest data that was accepted.
        profiles: That data's.
        earlier: For each column that had drifted in that data, its profile from before.
        side_tables: By the names of their `Join`s. Version 1 has none.
    """

    schema: Schema
    inferred: list[str]
    preparation: list[str] | None
    classes: dict[str, Classes] = dataclasses.field(default_factory=dict)
    unread: list[str] | None = None
    partitions: list[str] = dataclasses.field(default_factory=list)
    data: str | None = None
    profiles: dict[str, Profile] = dataclasses.field(default_factory=dict)
    earlier: dict[str, Profile] = dataclasses.field(default_factory=dict)
    side_tables: dict[str, SideTable] = dataclasses.field(default_factory=dict)

    def expected_side_tables(self, may_lack: Collection[str] = ()) -> dict[str, Expected]:
        return {
            name: Expected(
                schema=Schema(table.features),
                inferred=frozenset(table.inferred),
                is_strict=True,
                may_lack=frozenset(each.removeprefix(table.prefix) for each in may_lack),
            )
            for name, table in self.side_tables.items()
        }

    def save(self, model_dir: str) -> None:
        content: dict[str, Any] = dict(vars(self))
        schema = content.pop("schema")
        content = {"features": to_json(schema.features), "labels": to_json(schema.labels)} | content
        for part in ("classes", "profiles", "earlier"):
            content[part] = {name: _fields(each) for name, each in content[part].items()}
        content["side_tables"] = {
            name: _fields(table) | {"features": to_json(table.features)}
            for name, table in self.side_tables.items()
        }
        write_document(posixpath.join(model_dir, CONTRACT), *_FORMAT, content)

    @classmethod
    def load(cls, model_dir: str) -> "Contract | None":
        if not filesystems.exists(path := posixpath.join(model_dir, CONTRACT)):
            return None
        found = read_document(path, *_FORMAT)
        try:
            classes = found["classes"].items()
            return cls(
                schema=Schema(*(from_json(found[side], path) for side in ("features", "labels"))),
                classes={k: Classes(tuple(x["values"]), x["are_names"]) for k, x in classes},
                profiles={name: Profile(**each) for name, each in found["profiles"].items()},
                earlier={name: Profile(**each) for name, each in found["earlier"].items()},
                side_tables={
                    name: SideTable(**each | {"features": from_json(each["features"], path)})
                    for name, each in found.get("side_tables", {}).items()
                },
                **{name: found[name] for name in _PLAIN},
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path} is damaged ({error!r}). Restore it, or delete it to have the next run "
                "make one from its own data."
            ) from None


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
