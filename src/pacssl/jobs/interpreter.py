"""Let Snakemake start jobs with a Python whose path a shell would split, as at a space."""

import shlex
import sys
from pathlib import Path

from pacssl.utils.storage import atomic, digest


def make_callable_unquoted(folder: Path) -> None:
    """Point `sys.executable` at a script in `folder` that starts Python, if its path needs quotes.

    Snakemake 9.27 puts `sys.executable` into shell commands as it is. `folder` is relative, so that
    it serves in a working directory that needs quotes too.
    """
    if (quoted := shlex.quote(sys.executable)) == sys.executable:
        return
    script = folder / f"python-{digest(quoted)}"
    with atomic(script) as scratch:
        scratch.write_text(f'#!/bin/sh\nexec {quoted} "$@"\n', errors="surrogateescape")
        scratch.chmod(0o755)
    absolute = str(script.absolute())
    sys.executable = absolute if shlex.quote(absolute) == absolute else str(script)
