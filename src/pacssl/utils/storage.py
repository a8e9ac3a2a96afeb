"""Reliable file access: atomic writes, locks, checksums, and versioned JSON records."""

import errno
import fcntl
import glob
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacssl.utils.errors import InputError, unreadable_file_error

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT_VERSION = 4
LEASE_SECONDS = 120  # enough for a slow shared file system
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_FORMER_KINDS = {"probe": ["pilot"]}  # format version 1 had two kinds of probe file
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

Record = dict[str, Any]
"""A JSON object."""


def digest(value: Any) -> str:
    """Return a short hash of JSON data that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Return the SHA-256 hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    """Read a user's file as UTF-8, UTF-16 or Windows-1252. Return "" if it is not text."""
    from charset_normalizer import from_bytes

    return str(from_bytes(path.read_bytes(), threshold=1, cp_isolation=_ENCODINGS).best() or "")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to, which replaces `path` if the block succeeds."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Finished results are untouched; "
            "free some space or fix the folder's permissions, then run again."
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def discard_partial(path: Path) -> None:
    """Delete the scratch files that killed writers of `path` left. No other writer may be live."""
    for scratch in path.parent.glob(f".partial-*-{glob.escape(path.name)}"):
        scratch.unlink()


def write_text(path: Path, text: str) -> None:
    """Write text atomically, as UTF-8."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def with_format(kind: str, content: Record) -> Record:
    """Return `content` with the keys `format` and `format_version`, which say what it is."""
    return {"format": f"pacssl.{kind}", "format_version": FORMAT_VERSION, **content}


def check_format(record: Any, kind: str, path: Path) -> Record:
    """Return a record that was read from `path`, if it is a `kind` that this release can read."""
    names = [f"pacssl.{name}" for name in (kind, *_FORMER_KINDS.get(kind, ()))]
    if not isinstance(record, dict) or record.get("format") not in names:
        raise InputError(f"{path} is not a pacssl {kind} file.")
    if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this release reads "
            f"versions up to {FORMAT_VERSION}. Upgrade pacssl."
        )
    return record


def write_json(path: Path, record: Record) -> None:
    """Write a JSON object atomically, as it is."""
    write_text(path, json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, kind: str) -> Record:
    """Read a JSON file and check its format, but not its checksum."""
    if path.exists() and not path.is_file():  # reading a pipe would wait for ever
        raise InputError(f"{path} is not a file.")
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable_file_error(path, error) from error
    return check_format(record, kind, path)


def write_record(path: Path, kind: str, content: Record) -> None:
    """Write `content` as JSON, with its format and a checksum under the key `seal`."""
    record = with_format(kind, content)
    write_json(path, record | {"seal": digest(record)})


def read_record(path: Path, kind: str) -> Record:
    """Read what `write_record` wrote, and raise an error if it has been edited or damaged."""
    record = read_json(path, kind)
    has_checksum = record["format_version"] > 1 or "seal" in record
    if has_checksum and record.pop("seal", None) != digest(record):
        raise unreadable_file_error(path, "its checksum does not match")
    return record


def file_lock(path: Path, reentrant: bool = False) -> "BaseFileLock":
    """Return an exclusive lock on `path`, not yet acquired, that ends with its owner's process.

    On a file system without `flock` it is a lease, which its owner renews while it lives. Another
    process takes it at once if the owner died on the same host, and otherwise after
    `LEASE_SECONDS` without renewal. A thread that holds a `reentrant` lock may acquire it again.
    """
    from filelock import FileLock, SoftFileLease  # slow to import

    path.parent.mkdir(parents=True, exist_ok=True)
    if _has_flock(path.parent):
        return FileLock(path, is_singleton=reentrant)
    # It needs another name: a file that `flock` left at `path` would count as held for ever.
    lease = path.with_name(f"{path.name}.lease")
    return SoftFileLease(lease, lease_duration=LEASE_SECONDS, is_singleton=reentrant)


def _has_flock(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _FLOCK_UNSUPPORTED:
                return False
            raise
    return True
