"""`Drafts`: small files whose new text stays in memory until it is committed."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator

_lock = threading.RLock()
_open: list["Drafts"] = []


class Drafts:
    """Within `held`, this process reads its drafts, and others read the files as they were."""

    def __init__(self, paths: Collection[str], write: Callable[[str, str], None]) -> None:
        self.paths = paths
        self._write = write
        self.texts: dict[str, str] = {}

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """What is not committed by its end is dropped."""
        _open.append(self)
        try:
            yield
        finally:
            self.commit(only=())

    def commit(self, only: Collection[str] | None = None) -> None:
        """From then on, files are written at once."""
        with _lock:
            if self in _open:
                _open.remove(self)
                for path in self.texts.keys() & set(self.paths if only is None else only):
                    self._write(path, self.texts[path])


def keep(path: str, text: str) -> bool:
    """Whether the text has become a draft."""
    with _lock:
        for drafts in (each for each in _open if path in each.paths):
            drafts.texts[path] = text
            return True
    return False


def draft_of(path: str) -> str | None:
    with _lock:
        return next((each.texts[path] for each in _open if path in each.texts), None)
