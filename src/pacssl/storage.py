"""Atomic writes, and JSON records that say what they are and which format they use."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pacssl.errors import InputError

FORMAT_VERSION = 1

Record = dict[str, Any]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is written in full."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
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


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def labelled(kind: str, content: Record) -> Record:
    return {"format": f"pacssl.{kind}", "format_version": FORMAT_VERSION, **content}


def checked(record: Any, kind: str, path: Path) -> Record:
    """Return `record` if this release can read it as a `kind`."""
    if not isinstance(record, dict) or record.get("format") != f"pacssl.{kind}":
        raise InputError(f"{path} is not a pacssl {kind} file.")
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade pacssl."
        )
    return record


def unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist.")
    return InputError(f"{path} is damaged ({error}). Restore it, or delete it and run again.")


def write_record(path: Path, kind: str, content: Record) -> None:
    text = json.dumps(labelled(kind, content), indent=1, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def read_record(path: Path, kind: str) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from error
    return checked(record, kind, path)
