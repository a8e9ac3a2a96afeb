"""Find again the very images that certified a run."""

import os
from contextlib import suppress
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import prepare
from pacssl.data.readers.named import KNOWN
from pacssl.data.store import Split, open_dataset
from pacssl.store.runs import StoredRun
from pacssl.store.sources import data_settings, home_of
from pacssl.utils.errors import InputError


def certifying_split(run: StoredRun, scratch: Path, path: str | None = None) -> Split:
    """As the study stores them, or else decoded into `scratch`, from `path` if they have moved."""
    home = run.folder if run.frozen_data else home_of(run)
    studies = home.glob("results/*") if run.frozen_data else [run.folder.parent.parent]
    for folder in (folder for study in studies for folder in study.glob("data/*")):
        with suppress(InputError):
            if (dataset := open_dataset(folder)).manifest.checksum == run.data_checksum:
                return dataset.certificate
    settings = _moved(data_settings(run), path) if path else data_settings(run)
    if not settings.path and settings.name not in KNOWN:
        raise InputError("The run does not say where its images are.")
    if settings.path and not Path(settings.path).expanduser().exists():
        raise InputError(f"There is no {settings.path}.")
    downloads = (scratch if settings.path else home) / "downloads"
    if prepare(settings, scratch, downloads, {}).checksum != run.data_checksum:
        raise InputError(
            f"{settings.path or settings.name} does not hold just the images and labels that the "
            "run read."
        )
    dataset = open_dataset(scratch)
    # With that cut, `pacssl certify` certified on what it called the test split.
    return dataset.test if run.frozen_data and settings.shuffled else dataset.certificate


def _moved(settings: DataSettings, path: str) -> DataSettings:
    """A table of labels is taken to have moved with the images, if it is found there."""
    places = {"path": path}
    if settings.labels and settings.path:
        beside = Path(path).expanduser().absolute() / os.path.relpath(
            settings.labels, settings.path
        )
        if Path(labels := os.path.normpath(beside)).exists():
            places["labels"] = labels
    return settings.model_copy(update=places)
