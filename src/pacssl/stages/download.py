"""Fetch a named data set, on a machine that has a network."""

import sys
from pathlib import Path

from pacssl.data.named import fetch
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.study.pulse import beating

if __name__ == "__main__":
    name, downloads, log = sys.argv[1:]
    try:
        with beating(Path(log)):
            fetch(DataSettings(name=name), Path(downloads))
    except InputError as error:
        Path(log).write_text(f"{error}\n", encoding="utf-8")
        sys.exit(str(error))
