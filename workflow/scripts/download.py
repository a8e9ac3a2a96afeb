"""Fetch a named data set, on a machine that has a network."""

import sys
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.named import fetch_dataset
from pacssl.utils.errors import InputError
from pacssl.utils.progress import keep_heartbeat

log, downloads = Path(snakemake.log[0]), Path(snakemake.params.downloads)
try:
    with keep_heartbeat(log):
        fetch_dataset(DataSettings(name=snakemake.wildcards.source), downloads)
except InputError as error:
    log.write_text(f"{error}\n", encoding="utf-8")
    sys.exit(str(error))
