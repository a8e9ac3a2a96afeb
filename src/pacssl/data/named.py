"""The named data sets in their older form."""

from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.named import dataset_title, fetch_dataset, find_known
from pacssl.data.source import Source, as_source

lookup, title = find_known, dataset_title


def fetch(settings: DataSettings, downloads: Path) -> Source:
    return as_source(fetch_dataset(settings, downloads))
