"""Where a finished run's images are, and how it read them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.store.migration import read_listed_data_settings, upgrade_data_settings
from pacssl.store.records import StageRecord, read_stage_record
from pacssl.store.runs import StoredRun
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as


def home_of(run: StoredRun) -> Path:
    """Where the workflow ran, or where that folder has moved to."""
    return run.folder.parent.parent.parent.parent


def data_records(run: StoredRun) -> Iterator[StageRecord]:
    """That in `data/`, beside the decoded images, and then the copy that outlives them."""
    for path in sorted(run.folder.parent.parent.glob("*/*/dataset.json"), reverse=True):
        with suppress(InputError):  # another data set's damage is not this one's
            if (record := read_stage_record(path)).checksum == run.data_checksum:
                yield record


def data_settings(run: StoredRun) -> DataSettings:
    """With these, `prepare` cuts the same files into the same splits, whichever version ran."""
    if run.frozen_data:
        return run.frozen_data
    if not (record := next(data_records(run), None)):
        return validate_as(
            DataSettings, upgrade_data_settings(read_listed_data_settings(run.folder))
        )
    given, spellings = dict(record.provenance.settings["data"]), record.provenance.source
    places = zip(("path", "labels"), spellings[::2], spellings[1::2], strict=False)
    for key, absolute, relative in places:
        given[key] = (
            str(home_of(run) / relative) if (home_of(run) / relative).exists() else absolute
        )
    given = upgrade_data_settings(given) if record.format_version < 3 else given
    return validate_as(DataSettings, given, f"{record.path}: ")
