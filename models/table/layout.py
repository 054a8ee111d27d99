"""`table_model.json`: the task and the columns of a folder's table model."""

import dataclasses
import posixpath
from collections.abc import Sequence

import tensorflow as tf

import input_gen as ig
from input_gen import modeling

from .columns import Column
from .tasks import TASKS, Task, as_json

TABLE_MODEL = "table_model.json"
VERSION = 2
_FORMAT = ("table model", VERSION)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """All that the weights in a checkpoint depend on.

    Attributes:
        columns: In encoded order.
        rows: Those of the table of ids.
        sized_for: The name of the latest data that the table has made room for.
        examples: About how many all the folder's data has had.
        began_with: The version of this file when the folder first trained. Weights of version 1
            have seen no null after a transform, no `Number.fences` and no `needs_float64`.
    """

    task: Task
    columns: Sequence[Column]
    rows: int
    sized_for: str | None = None
    examples: int = 0
    began_with: int = VERSION

    def save(self, model_dir: str) -> None:
        content = vars(self) | {"task": as_json(self.task)}
        content["columns"] = [dataclasses.asdict(column) for column in self.columns]
        modeling.write_document(posixpath.join(model_dir, TABLE_MODEL), *_FORMAT, content)

    @classmethod
    def load(cls, model_dir: str) -> "Layout | None":
        if not tf.io.gfile.exists(path := posixpath.join(model_dir, TABLE_MODEL)):
            return None
        found = modeling.read_document(path, *_FORMAT)
        try:
            task = TASKS[found["task"].pop("kind")](**found["task"])
            columns = list(map(Column.from_json, found["columns"]))
            return cls(
                task=task,
                columns=columns,
                began_with=found.get("began_with", 1),
                **{name: found[name] for name in ("rows", "sized_for", "examples")},
            )
        except (KeyError, TypeError) as error:
            raise ig.DataError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None
