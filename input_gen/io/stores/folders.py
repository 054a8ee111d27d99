"""What a store holds: listings and the status of paths."""

import collections
import contextlib
import posixpath

from input_gen.io.stores import lookups
from input_gen.io.stores.connections import request
from input_gen.io.stores.store import Status, StoreError

_REQUESTS_BEFORE_A_LISTING = 16
_NAMES_IN_AN_ANSWER = 1000


def status(path: str) -> Status | None:
    seen = lookups.about(path)
    path = path.rstrip("/")
    folder, name = posixpath.split(path)
    if path not in seen.statuses:
        if folder not in seen.listings and _is_asked_often(seen.status_requests, folder):
            with contextlib.suppress(StoreError):  # Reading may be allowed, and listing not.
                listing(folder)
        if folder in seen.listings:
            return seen.listings[folder].get(name)
        if seen.listings.get(path):
            return Status(True)
        with request(path) as (store, key):
            found = store.object_status(key)
            # Some tools mark a folder with an empty object of its name.
            is_folder = not (found and found.size) and store.has_folder(key)
        seen.statuses[path] = Status(True) if is_folder else found
    return seen.statuses[path]


def listing(folder: str) -> dict[str, Status]:
    """It is empty for what is no folder."""
    seen = lookups.about(folder)
    folder = folder.rstrip("/")
    parent = posixpath.dirname(folder)
    if folder not in seen.listings and _is_asked_often(seen.listing_requests, parent):
        with contextlib.suppress(StoreError):
            if _requests_for_all_of(parent, seen) <= _REQUESTS_BEFORE_A_LISTING:
                seen.listings |= _listings(parent, recursive=True)
    if folder not in seen.listings:
        seen.listings |= _listings(folder, recursive=False)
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
    listings: dict[str, dict[str, Status]] = {folder: {}}
    with request(folder) as (store, key):
        for path, own in store.entries(key, recursive=recursive):
            below = f"/{path}/".partition(f"/{key}/" if key else "/")[2].strip("/")
            while below:
                below, name = posixpath.split(below)
                names = listings.setdefault(f"{folder}/{below}".rstrip("/"), {})
                if own.is_folder or name not in names:
                    names[name] = own
                own = Status(True)
    return listings
