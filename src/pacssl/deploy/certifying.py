"""Find again the very images that certified a run."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pacssl.data.named import KNOWN
from pacssl.data.prepare import prepare
from pacssl.data.store import MANIFEST, Split, open_dataset
from pacssl.errors import InputError
from pacssl.schema import validated
from pacssl.settings.data import DataSettings
from pacssl.storage import read_record
from pacssl.store.runs import StoredRun
from pacssl.study.records import Stored, read_stored


def data_settings(run: StoredRun) -> DataSettings:
    """How the run read its images."""
    if run.frozen_data:
        return run.frozen_data
    record = next(_data_records(run), None)
    return _settings(record, _home(run)) if record else _listed_settings(run)


def certifying_split(run: StoredRun, scratch: Path, path: str | None = None) -> Split:
    """As the study stores them, or else decoded into `scratch`, from `path` if they have moved."""
    for record in () if run.frozen_data else _data_records(run):
        with suppress(InputError):
            return open_dataset(record.path.parent).certificate
    settings = _moved(data_settings(run), path) if path else data_settings(run)
    if not settings.path and settings.name not in KNOWN:
        raise InputError("The run does not say where its images are.")
    if settings.path and not Path(settings.path).expanduser().exists():
        raise InputError(f"There is no {settings.path}.")
    if prepare(settings, scratch, _home(run) / "downloads", {}).checksum != run.data_checksum:
        raise InputError(
            f"{settings.path or settings.name} does not hold just the images and labels that the "
            "run read."
        )
    dataset = open_dataset(scratch)
    return dataset.test if run.frozen_data else dataset.certificate


def _home(run: StoredRun) -> Path:
    return run.folder.parent.parent.parent.parent


def _data_records(run: StoredRun) -> Iterator[Stored]:
    """Those in `data/`, then the copies that outlive it."""
    for path in sorted(run.folder.parent.parent.glob(f"*/*/{MANIFEST}"), reverse=True):
        with suppress(InputError):  # another data set's damage is not this one's
            if (record := read_stored(path, "data")).checksum == run.data_checksum:
                yield record


def _settings(record: Stored, home: Path) -> DataSettings:
    """`home` is where the workflow ran, or where that folder has moved to."""
    spellings, places = record.provenance.source, {}
    for key, absolute, relative in zip(
        ("path", "labels"), spellings[::2], spellings[1::2], strict=False
    ):
        places[key] = str(home / relative) if (home / relative).exists() else absolute
    return validated(DataSettings, record.provenance.settings["data"] | places, f"{record.path}: ")


def _listed_settings(run: StoredRun) -> DataSettings:
    """Version 1 kept no copy of the data's record. A run's name starts with its data set's."""
    path = run.folder.parent.parent / "study.json"
    listed = read_record(path, "study")["settings"]["datasets"]
    if not (fitting := [data for data in listed if run.folder.name.startswith(data["name"])]):
        raise InputError(f"{path} no longer lists the run's images.")
    return validated(DataSettings, max(fitting, key=lambda data: len(data["name"])), f"{path}: ")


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
