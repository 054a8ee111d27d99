"""`known_data.json`: tells a model folder's data sets apart exactly, and gives each a name.

A fingerprint reads only a sample, so a corrected day may have that of the day before it. Only then
is a digest of every byte waited for. Otherwise it is made in the background, for a later run.
"""

import atexit
import contextlib
import dataclasses
import functools
import logging
import posixpath
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.engine.source import Input
from input_gen.errors import DataError
from input_gen.io import user_cache
from input_gen.io.fingerprints import Content, of_values
from input_gen.io.storage import read_document, write_document
from input_gen.lazy import op_errors

KNOWN_DATA = "known_data.json"
_FORMAT = ("known data", 1)
_BYTES_QUICK_TO_DIGEST = 2**25
_STAMPS_KEPT = 8

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Known:
    """One data set.

    Attributes:
        place: As in `Content`, when it was first seen.
        seen_ns: The time of that.
        digest: `None` until it is complete.
        stamps: Those of the copies that are known to have that digest.
    """

    place: str | None
    seen_ns: int
    digest: str | None = None
    stamps: Sequence[str] = ()


def name_of(data: Input, model_dir: str, *, records: bool = False) -> str:
    """Its fingerprint, with a number if the folder knows other data that has the same."""
    name = data.fingerprint()
    content = _content_of(data)
    if content is None:
        return name
    known = _read(model_dir)
    alike = [each for each in known if each.partition("+")[0] == name]
    same = next((each for each in reversed(alike) if _is(known[each], content)), None)
    name = same or (f"{name}+{len(alike)}" if alike else name)
    if records:
        _record(model_dir, name, known.get(name), content)
    return name


class DataIdentity:
    """Knows some data again in the same way, by facts that its caller keeps."""

    def __init__(self, data: Input) -> None:
        self._data = data
        self._facts: dict[str, Any] = {}
        self._key = "", f"acquaintance {id(self)}"

    def facts(self) -> dict[str, Any]:
        """In plain values. They gain the digest once that is complete."""
        if self._facts:
            return dict(self._facts)
        self._facts["fingerprint"] = self._data.fingerprint()
        content = _content_of(self._data)
        if content is not None:
            stamps = list(filter(None, [content.stamp]))
            self._facts |= vars(dataclasses.replace(_first_seen(content), stamps=stamps))
            complete = functools.partial(self._complete, content)
            if content.size <= _BYTES_QUICK_TO_DIGEST:
                complete()
            else:
                _in_the_background(self._key, complete)
        return dict(self._facts)

    def is_of(self, facts: Mapping[str, Any]) -> bool:
        if facts.get("fingerprint") != self._data.fingerprint():
            return False
        content = _content_of(self._data)
        known = {key: value for key, value in facts.items() if key != "fingerprint"}
        return content is None or not known or _is(_Known(**known), content)

    def stop(self) -> None:
        if self._key in _digesting:
            _digesting[self._key][1].set()

    def _complete(self, content: Content, is_dropped: threading.Event | None = None) -> None:
        self._facts["digest"] = _digest(content, is_dropped)


def finish_digests(model_dir: str | None = None, *, waits: bool = False) -> None:
    """Ends the background work for a folder, or for all. What is not waited for is dropped."""
    for key in [each for each in list(_digesting) if model_dir in (None, each[0])]:
        thread, is_dropped = _digesting.pop(key)
        if not waits:
            is_dropped.set()
        thread.join()


_digesting: dict[tuple[str, str], tuple[threading.Thread, threading.Event]] = {}
_lock = threading.Lock()
atexit.register(finish_digests)


def _content_of(data: Input) -> Content | None:
    """That of all its sources together. Python code among them counts by its fingerprint."""
    found = [each for _, source in data.stored_sources() if (each := source.content())]
    if len(found) < 2:
        if found:
            return found[0]
        return None
    stamps = [each.stamp for each in found]
    return Content(
        digests=lambda: (digest for each in found for digest in each.digests()),
        size=sum(each.size for each in found),
        stamp=None if None in stamps else of_values(stamps),
        place=of_values([each.place for each in found]),
        modified_ns=max(each.modified_ns for each in found),
    )


def _is(known: _Known, content: Content) -> bool:
    if content.stamp in known.stamps:
        return True
    if known.digest:
        return _digest(content) == known.digest
    # Moved or copied files have another place, and files that were written again are newer.
    return not (content.place == known.place and content.modified_ns > known.seen_ns)


def _record(model_dir: str, name: str, known: _Known | None, content: Content) -> None:
    if known and known.digest and content.stamp in (None, *known.stamps):
        return
    known = known or _first_seen(content)

    def complete(is_dropped: threading.Event | None = None) -> None:
        digest = _digest(content, is_dropped)
        if digest:
            stamps = [*known.stamps, *filter(None, [content.stamp])][-_STAMPS_KEPT:]
            _write(model_dir, name, dataclasses.replace(known, digest=digest, stamps=stamps))

    if known.digest or content.size <= _BYTES_QUICK_TO_DIGEST:
        complete()
    elif not ((running := _digesting.get((model_dir, name))) and running[0].is_alive()):
        _write(model_dir, name, known)
        _in_the_background((model_dir, name), complete)


def _first_seen(content: Content) -> _Known:
    return _Known(place=content.place, seen_ns=max(time.time_ns(), content.modified_ns))


def _in_the_background(key: tuple[str, str], complete: Callable[[threading.Event], None]) -> None:
    def run() -> None:
        # Training meets the same fault, and reports it. At exit, a store takes no more requests.
        with contextlib.suppress(OSError, DataError, RuntimeError, *op_errors()):
            complete(is_dropped)

    is_dropped = threading.Event()
    thread = threading.Thread(target=run, daemon=True)
    _digesting[key] = thread, is_dropped
    thread.start()


def _digest(content: Content, is_dropped: threading.Event | None = None) -> str | None:
    """Each host of a run asks several times, so the user's cache folder keeps it."""
    is_kept = content.stamp and content.size >= user_cache.BYTES_WORTH_SAVING
    if is_kept and (found := user_cache.load_arrays("digests", str(content.stamp))):
        return str(found["digest"])
    if is_dropped is None and content.stamp and content.size > _BYTES_QUICK_TO_DIGEST:
        _log.info("This data looks like some that was trained on, so all of it is compared.")
    digests = []
    for digest in content.digests():
        if is_dropped and is_dropped.is_set():
            return None
        digests += [digest] if digest else []
    digest = of_values(sorted(digests))
    if is_kept:
        user_cache.save_arrays("digests", str(content.stamp), digest=np.array(digest))
    return digest


def _read(model_dir: str) -> dict[str, _Known]:
    try:
        document = read_document(path := posixpath.join(model_dir, KNOWN_DATA), *_FORMAT)
        return {name: _Known(**each) for name, each in document["data"].items()}
    except FileNotFoundError:
        return {}
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is damaged ({error!r}). Restore it, or delete it to know data by samples."
        ) from None


def _write(model_dir: str, name: str, known: _Known) -> None:
    with _lock:
        data = {key: dataclasses.asdict(x) for key, x in (_read(model_dir) | {name: known}).items()}
        write_document(posixpath.join(model_dir, KNOWN_DATA), *_FORMAT, {"data": data})
