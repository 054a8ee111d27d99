"""What a store holds: listings and the status of paths."""

import collections
import contextlib
import posixpath
from typing import Any, NamedTuple

from input_gen.base.stores import lookups
from input_gen.base.stores.connections import StoreError, request

_REQUESTS_BEFORE_A_LISTING = 16
_NAMES_IN_AN_ANSWER = 1000


class Status(NamedTuple):
    """A store tells times to the second only in some of its answers, so they are cut to that."""

    is_folder: bool
    size: int = 0
    modified_ns: int = 0


def status(path: str) -> Status | None:
    seen, path = lookups.current() or lookups.Lookups(), path.rstrip("/")
    folder, name = posixpath.split(path)
    if path not in seen.statuses:
        if folder not in seen.listings and _is_asked_often(seen.status_requests, folder):
            with contextlib.suppress(StoreError):  # Reading may be allowed, and listing not.
                listing(folder)
        if folder in seen.listings:
            return seen.listings[folder].get(name)
        with request(path) as (filesystem, key):
            found = _status_of(filesystem.get_file_info(key))
        # Some tools mark a folder with an empty object of its name.
        is_marker = found and not (found.is_folder or found.size) and listing(path)
        seen.statuses[path] = Status(True) if is_marker else found
    return seen.statuses[path]


def listing(folder: str) -> dict[str, Status]:
    """It is empty for what is no folder."""
    seen, folder = lookups.current() or lookups.Lookups(), folder.rstrip("/")
    parent = posixpath.dirname(folder)
    if folder not in seen.listings and _is_asked_often(seen.listing_requests, parent):
        with contextlib.suppress(StoreError):
            if _requests_for_all_of(parent, seen) <= _REQUESTS_BEFORE_A_LISTING:
                seen.listings |= _listings(parent, recursive=True)
    if folder not in seen.listings:
        # In Google's store, only a deep listing shows the folders that have no marker.
        seen.listings |= _listings(folder, recursive=folder.startswith("gs://"))
    return seen.listings[folder]


def _is_asked_often(requests: collections.Counter[str], folder: str) -> bool:
    """True once, when one request about all of a folder is likely to save many about its parts."""
    requests[folder] += 1
    return requests[folder] == _REQUESTS_BEFORE_A_LISTING and "://" in folder


def _requests_for_all_of(parent: str, seen: lookups.Lookups) -> float:
    """An estimate, from the subfolders listed so far. They may be a few days out of years."""
    names = sum(len(own) for path, own in seen.listings.items() if path.startswith(f"{parent}/"))
    return len(listing(parent)) * names / _REQUESTS_BEFORE_A_LISTING / _NAMES_IN_AN_ANSWER


def _listings(folder: str, *, recursive: bool) -> dict[str, dict[str, Status]]:
    from pyarrow.fs import FileSelector

    with request(folder) as (filesystem, key):
        selector = FileSelector(key, allow_not_found=True, recursive=recursive)
        found = filesystem.get_file_info(selector)
    listings: dict[str, dict[str, Status]] = {folder: {}}
    for info in found:
        below = info.path.partition(key.rstrip("/") + "/")[2].rstrip("/")
        own = _status_of(info)
        while below and own:
            below, name = posixpath.split(below)
            names = listings.setdefault(f"{folder}/{below}".rstrip("/"), {})
            if own.is_folder or name not in names:
                names[name] = own
            own = Status(True)
    return listings


def _status_of(info: Any) -> Status | None:
    if info.is_file:
        return Status(False, info.size, (info.mtime_ns or 0) // 10**9 * 10**9)
    return None if info.type.name == "NotFound" else Status(True)
