"""Text that users see: amounts in words, and protection against control characters and secrets."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any, TextIO

# Control characters except tab and newline, overrides of the writing direction, and surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_KEY = re.compile(
    r"(?!(cls|class|pad|mask|bos|eos|unk|sep)_)"  # a transformer's special tokens are not secrets
    r"(.*[_-])?(token|secret|passw(or)?d|(api|access|secret|private)[_-]?key|credentials?"
    r"|auth(orization)?)",
    re.IGNORECASE,
)
# A Hugging Face token, or the user name and password in a URL.
_SECRET_TEXT = re.compile(r"\bhf_[A-Za-z0-9]{20,}|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")


def format_count(count: float, noun: str) -> str:
    """Return a count with its noun, as in "1 image" or "1,200 classes"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,.0f} {noun if count == 1 else plural}"


def format_list(names: Sequence[object], shown: int = 5) -> str:
    """Return the first `shown` names and a count of the rest, as in "a, b and 3 more"."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more


def format_duration(seconds: float) -> str:
    """Return a rough duration in seconds, minutes or hours, as in "45 s" or "1.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 36_000 else f"{seconds / 3600:,.0f} h"


def escape_controls(text: str) -> str:
    """Spell out control characters, as in `\\x1b`, so that a file name cannot drive a terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class EscapingStream:
    """A text stream that escapes control characters. Every command prints its output through one.

    The standard error is not wrapped, since progress bars need control characters. Messages go
    there through `print_notice`.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        """Write the text with its control characters escaped."""
        self._stream.write(escape_controls(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def print_notice(text: str) -> None:
    """Print a warning, an error or a line of progress to the standard error, safely escaped."""
    print(escape_controls(text), file=sys.stderr)


def mask_secrets(text: str) -> str:
    """Replace tokens and passwords by `***` in a message, which may quote a library's error."""
    token = os.environ.get("HF_TOKEN", "").strip()
    if len(token) >= 8:
        text = text.replace(token, "***")
    return _SECRET_TEXT.sub("***", text)


def without_secrets(node: Any) -> Any:
    """Return a copy of JSON data that is safe to store.

    Entries whose key names a secret are dropped at any depth. Secrets in other text are masked.
    """
    if isinstance(node, dict):
        return {
            key: without_secrets(value)
            for key, value in node.items()
            if not (isinstance(value, str) and _SECRET_KEY.fullmatch(str(key)))
        }
    if isinstance(node, list):
        return [without_secrets(entry) for entry in node]
    return _SECRET_TEXT.sub("***", node) if isinstance(node, str) else node
