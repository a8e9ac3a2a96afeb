"""Records and studies of format versions 1 and 2."""

import glob
from contextlib import suppress
from pathlib import Path

from pacssl.credentials import without_secrets
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.storage import Record, read_json, read_record

_FORMER_DEFAULTS = {"prior_fraction": 0.8, "test_fraction": 0.1, "copies": "group"}
_FORMER_STAMPS = {"table": "tables", "figure": "figures"}


def upgraded(envelope: Record) -> Record:
    """Version 2 stored a Hub token, and version 1 one fingerprint for all of a stage's code."""
    if envelope["format_version"] > 2 or not isinstance(envelope.get("provenance"), dict):
        return envelope
    provenance = without_secrets(envelope["provenance"])
    if isinstance(provenance.get("code"), str):
        provenance["code"] = {"version 1": provenance["code"]}
    return envelope | {"provenance": provenance}


def keeps_its_data(stage: str, version: int) -> bool:
    """Old data has the settings that name its folder. Those that came since do not apply to it."""
    return stage == "data" and version < 3


def as_named_before(settings: Record, grouped: bool) -> Record:
    """A data set's settings without the former defaults, so that its runs keep their names."""
    defaults = _FORMER_DEFAULTS | ({"prior_fraction": None} if grouped else {})
    return {key: value for key, value in settings.items() if value != defaults.get(key)}


def as_cut_before(settings: Record) -> Record:
    """A data set's settings that give the splits of an old run, and refuse nothing that it took."""
    return settings | {
        "shuffled": True,
        "independent": True,
        "copies": settings.get("copies") or "group",
    }


def listed_settings(run: Path) -> Record:
    """Version 1 kept no copy of the data's record. A run's name starts with its data set's."""
    path = run.parent.parent / "study.json"
    listed = read_record(path, "study")["settings"]["datasets"]
    if not (fitting := [data for data in listed if run.name.startswith(data["name"])]):
        raise InputError(f"{path} no longer lists the run's images.")
    longest = max(fitting, key=lambda data: len(data["name"]))
    return {key: value for key, value in longest.items() if key in DataSettings.model_fields}


def was_shuffled(study: Path, dataset: str) -> bool:
    """Whether a study began when splits were cut after a shuffle, and not by a hash."""
    name = glob.escape(dataset)
    patterns = {f"priors/{name}-*/prior.json": "prior", f"*/{name}-??????/dataset.json": "dataset"}
    for pattern, kind in patterns.items():
        for path in study.glob(pattern):
            with suppress(InputError):
                record = read_json(path, kind)
                data = record["provenance"]["settings"].get("data", {})
                if record["format_version"] < 3 or data.get("shuffled"):
                    return True
    return False


def wrote_outputs(study: Path, stage: str) -> bool:
    """Whether an old release wrote this stage's files. It kept no list of them."""
    if stage in _FORMER_STAMPS:
        return (study / ".stamps" / f"{_FORMER_STAMPS[stage]}.json").exists()
    with suppress(InputError):
        return stage == "results" and read_json(study / "study.json", "study")["format_version"] < 3
    return False
