"""File locks that end with their owner, also on a file system without `flock`."""

import errno
import fcntl
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

LEASE_SECONDS = 120  # enough for a slow shared file system
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def file_lock(path: Path, reentrant: bool = False) -> BaseFileLock:
    """Return an exclusive lock on `path`, not yet acquired, and make its folder.

    Without `flock` it is a lease, which its owner renews while it lives. Another process takes it
    at once if the owner died on the same host, and else after `LEASE_SECONDS` without renewal.
    A thread that holds a `reentrant` lock may acquire it again.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if _has_flock(path.parent):
        return FileLock(path, is_singleton=reentrant)
    # Under its own name, since a file that `flock` left at `path` would count as held for ever.
    lease = path.with_name(f"{path.name}.lease")
    return SoftFileLease(lease, lease_duration=LEASE_SECONDS, is_singleton=reentrant)


def _has_flock(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder, prefix=".") as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                return False
            raise
    return True
