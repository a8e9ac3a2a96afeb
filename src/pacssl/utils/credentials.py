"""Keep tokens and passwords out of all that is stored or printed."""

import os
import re
from typing import Any

_HUB_KEYS = ("token", "use_auth_token")
_SECRET_KEY = re.compile(
    r"(?!(cls|class|pad|mask|bos|eos|unk|sep)_)"  # a transformer's tokens are no secrets
    r"(.*[_-])?(token|secret|passw(or)?d|(api|access|secret|private)[_-]?key|credentials?"
    r"|auth(orization)?)",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(r"\bhf_[A-Za-z0-9]{20,}|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")


def without_secrets(node: Any) -> Any:
    """JSON without the entries, at any depth, that are named like a secret; others are masked."""
    if isinstance(node, dict):
        return {k: without_secrets(v) for k, v in node.items() if not _is_secret(str(k), v)}
    if isinstance(node, list):
        return [without_secrets(entry) for entry in node]
    return _SECRET_TEXT.sub("***", node) if isinstance(node, str) else node


def _is_secret(key: str, value: Any) -> bool:
    return isinstance(value, str) and bool(_SECRET_KEY.fullmatch(key))


def redacted(text: str) -> str:
    """For messages, which may quote a library's."""
    if len(token := os.environ.get("HF_TOKEN", "").strip()) >= 8:
        text = text.replace(token, "***")
    return _SECRET_TEXT.sub("***", text)


def token_to_environment(encoder: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A published encoder's arguments less the Hub token, which jobs inherit as HF_TOKEN."""
    kept = dict(arguments)
    for key in _HUB_KEYS:
        if "/" in encoder and isinstance(kept.get(key), str):
            os.environ["HF_TOKEN"] = kept.pop(key)
    return kept
