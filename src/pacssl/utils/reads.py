"""Notice when a user's code reads a file that could hold weights."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

_SAFETENSORS_READERS = ("safe_open.get_tensor", "safe_open.get_tensors", "safe_open.get_slice")
_CODE_AND_METADATA = re.compile(r"\.(py[cw]?|mo)$|\.(dist|egg)-info|__pycache__")
_PROGRAMS_AND_TIME_ZONES = b"\x7fELF", b"TZif"
_LONG_DECIMAL = re.compile(rb"(?<![\w.])\d{1,3}\.\d{4,}")
_MOST_SETTINGS = 8  # long decimals; a mean and a deviation for three channels are six
_BYTES_LOOKED_AT = 2**16

_listeners: list[list[str]] = []


@contextmanager
def weights_read(found: list[str]) -> Iterator[None]:
    """Add to `found` each such file that the block reads, also if the block fails."""

    def on_call(frame: FrameType, event: str, function: Any) -> None:
        # These open their files in compiled code, which raises no audit event.
        if event == "c_call" and function.__qualname__ in _SAFETENSORS_READERS:
            found.append("a safetensors file")
        elif event == "c_call" and function.__name__ == "import_ir_module":
            found.append("a TorchScript file")

    _listen()
    opened: list[str] = []
    _listeners.append(opened)
    profiler = sys.getprofile()
    sys.setprofile(on_call)
    try:
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        _listeners.pop()
        found += filter(_could_hold_weights, dict.fromkeys(opened))


@cache
def _listen() -> None:
    """Once, since an audit hook cannot be removed."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                _listeners[-1].append(str(Path(os.fsdecode(path)).absolute()))

    sys.addaudithook(on_event)


def _could_hold_weights(name: str) -> bool:
    """Binary data, or a text with more numbers than settings have."""
    with suppress(OSError, ValueError):
        path = Path(name)
        if path.is_file() and path.stat().st_size and not _CODE_AND_METADATA.search(name):
            with path.open("rb") as file:
                start = file.read(_BYTES_LOOKED_AT)
            if re.search(rb"[\x00-\x08]", start):
                return not start.startswith(_PROGRAMS_AND_TIME_ZONES)
            return len(set(_LONG_DECIMAL.findall(start))) > _MOST_SETTINGS
    return False
