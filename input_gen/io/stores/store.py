"""`Store`: the few requests that input-gen makes of a bucket, or of HDFS."""

import abc
from collections.abc import Iterator
from typing import NamedTuple


class StoreError(OSError):
    """A request has failed, or an object is no longer the one that was listed."""


class Replaced(Exception):
    """An object no longer has the tag that a request has named."""


class Status(NamedTuple):
    """A store tells times to the second only in some of its answers, so they are cut to that.

    Attributes:
        tag: What tells this version of an object from any other.
    """

    is_folder: bool
    size: int = 0
    modified_ns: int = 0
    tag: str = ""


class Store(abc.ABC):
    """Keys have no slash at either end. Failures are `OSError`s."""

    @abc.abstractmethod
    def object_status(self, key: str) -> Status | None: ...

    @abc.abstractmethod
    def has_folder(self, key: str) -> bool: ...

    @abc.abstractmethod
    def entries(self, key: str, *, recursive: bool) -> Iterator[tuple[str, Status]]:
        """The keys in a folder. A deep listing need not name the folders that objects imply."""

    @abc.abstractmethod
    def read(self, key: str, span: tuple[int, int] | None = None, tag: str = "") -> bytes:
        """An object or a range of it, or `Replaced` if it has another tag than this one."""

    @abc.abstractmethod
    def upload(self, local: str, key: str) -> None: ...

    @abc.abstractmethod
    def move(self, key: str, target: str) -> None: ...

    @abc.abstractmethod
    def delete(self, key: str, *, is_folder: bool) -> None: ...
