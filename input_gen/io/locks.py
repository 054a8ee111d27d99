"""Locks that the system holds, so that they end with their process however it ends."""

import contextlib
import errno
from collections.abc import Iterator

import filelock

_HAS_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


@contextlib.contextmanager
def locked(path: str, *, timeout: int = -1) -> Iterator[bool]:
    """Whether the lock is held. It is not on a filesystem that has none, as some shared ones do.

    A marker file would not do there: after a kill, it would stay and refuse the restart.
    """
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout, fallback_to_soft=False))
            is_held = True
        except OSError as error:
            if error.errno not in _HAS_NO_LOCKS:
                raise
            is_held = False
        yield is_held
