"""Atomic writes, users' text files, and JSON records that say what they are and show damage."""

import glob
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from pacssl.utils.errors import InputError

FORMAT_VERSION = 4
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_FORMER_KINDS = {"probe": ["pilot"]}  # version 1 had two kinds of probe file

Record = dict[str, Any]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    """A user's file, as Windows and spreadsheets save them too; empty if it is not text."""
    return str(from_bytes(path.read_bytes(), threshold=1, cp_isolation=_ENCODINGS).best() or "")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is written in full."""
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
    """Delete what killed writers of `path` left. The caller must be its only writer."""
    for scratch in path.parent.glob(f".partial-*-{glob.escape(path.name)}"):
        scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def labelled(kind: str, content: Record) -> Record:
    return {"format": f"pacssl.{kind}", "format_version": FORMAT_VERSION, **content}


def checked(record: Any, kind: str, path: Path) -> Record:
    """Return `record` if this release can read it as a `kind`."""
    names = [f"pacssl.{name}" for name in (kind, *_FORMER_KINDS.get(kind, ()))]
    if not isinstance(record, dict) or record.get("format") not in names:
        raise InputError(f"{path} is not a pacssl {kind} file.")
    if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this release reads "
            f"versions up to {FORMAT_VERSION}. Upgrade pacssl."
        )
    return record


def unreadable(path: Path, error: Exception | str) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist.")
    return InputError(f"{path} is damaged ({error}). Restore it, or delete it and run again.")


def write_json(path: Path, record: Record) -> None:
    write_text(path, json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, kind: str) -> Record:
    if path.exists() and not path.is_file():  # reading a pipe would wait for ever
        raise InputError(f"{path} is not a file.")
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable(path, error) from error
    return checked(record, kind, path)


def write_record(path: Path, kind: str, content: Record) -> None:
    """With a seal, by which `read_record` notices any edit."""
    record = labelled(kind, content)
    write_json(path, record | {"seal": digest(record)})


def read_record(path: Path, kind: str) -> Record:
    record = read_json(path, kind)
    sealed = record["format_version"] > 1 or "seal" in record
    if sealed and record.pop("seal", None) != digest(record):
        raise unreadable(path, "its checksum does not match")
    return record
