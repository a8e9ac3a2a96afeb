"""Records and studies of format versions 1 and 2."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, read_json, read_record
from pacssl.utils.text import without_secrets

_FORMER_DEFAULTS = {"prior_fraction": 0.8, "test_fraction": 0.1, "copies": "group"}
_FITTED = ("batch_size", "encoder", "prior", "posterior")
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
    return any(any(_old_settings(study, pattern, kind)) for pattern, kind in patterns.items())


def as_fitted_before(fitted: Record, source: Record, study: Path) -> Record:
    """A config of `run --data` with the data's settings and the recipe of an old trained study.

    Those releases fitted others to the same images, so today's would name runs that are not there.
    """
    encoders = fitted["encoder"] if isinstance(fitted["encoder"], list) else [{"name": None}]
    recipes = [
        recipe
        for kind, pattern in (("posterior", "runs/*"), ("prior", "priors/*"))
        for settings in _old_settings(study, f"{pattern}/**/{kind}*.json", kind)
        if not (recipe := settings["recipe"])["encoder"].get("frozen")
        and encoders[0]["name"] in (None, recipe["encoder"]["name"])
    ]
    data = next(_old_settings(study, "*/*/dataset.json", "dataset"), None)
    if not (recipes and data) or len(encoders) > 1 or encoders[0].get("frozen"):
        return fitted
    kept = {k: v for k, v in recipes[0].items() if k in _FITTED}
    return fitted | kept | {"datasets": [data["data"] | source]}


def _old_settings(study: Path, pattern: str, kind: str) -> Iterator[Record]:
    """Of the records that an old release wrote or cut the splits of, the newest first."""
    for path in sorted(study.glob(pattern), key=lambda path: -path.stat().st_mtime):
        with suppress(InputError):
            record = upgraded(read_json(path, kind))
            settings = record["provenance"]["settings"]
            if record["format_version"] < 3 or settings.get("data", {}).get("shuffled"):
                yield settings


def wrote_outputs(study: Path, stage: str) -> bool:
    """Whether an old release wrote this stage's files. It kept no list of them."""
    if stage in _FORMER_STAMPS:
        return (study / ".stamps" / f"{_FORMER_STAMPS[stage]}.json").exists()
    with suppress(InputError):
        return stage == "results" and read_json(study / "study.json", "study")["format_version"] < 3
    return False
