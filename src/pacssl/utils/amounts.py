"""Times, sizes and paths as the terminal shows them."""

import re
from pathlib import Path


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 36_000 else f"{seconds / 3600:,.0f} h"


def disk_size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rebased(text: str, out: Path) -> str:
    """Jobs run in `out`, and name their files from there."""
    own = r"(?<![^\s'\"(=])(?:results|downloads|\.snakemake)/"
    return re.sub(own, lambda found: f"{out / found[0]}/", text)
